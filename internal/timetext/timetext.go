// Package timetext reads times and durations as people type them.
package timetext

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	durationPart = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+)\s*([a-zµ]+)[\s,]*`)
	units        = map[string]time.Duration{
		"ns": 1, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond,
		"s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
		"d": 24 * time.Hour, "day": 24 * time.Hour,
		"w": 7 * 24 * time.Hour, "week": 7 * 24 * time.Hour,
	}
	// 3M could be months, and read as minutes it would delete them all.
	monthOrMinute = regexp.MustCompile(`^[\d.]+\s*M$`)
)

// ParseDuration reads a duration such as "30d", "90m", "1h30m" or "2 weeks".
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.TrimSpace(text)
	if monthOrMinute.MatchString(rest) {
		return 0, fmt.Errorf("%q could be minutes or months; write m for minutes, or give days, as in 90d", text)
	}
	if rest == "0" {
		return 0, nil
	}
	var total float64
	for rest = strings.ToLower(rest); ; {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			break
		}
		unit, known := units[part[2]]
		if !known {
			unit, known = units[strings.TrimSuffix(part[2], "s")]
		}
		n, err := strconv.ParseFloat(part[1], 64)
		if total += n * float64(unit); err != nil || !known || total >= math.MaxInt64 {
			break
		}
		if rest = rest[len(part[0]):]; rest == "" {
			return time.Duration(math.Round(total)), nil
		}
	}
	return 0, fmt.Errorf("%q is not a duration; write one like 30d, 12h, 90m or 45s", text)
}
