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

// ParseTime reads RFC 3339, a date with or without a time of day, "now",
// "today", "yesterday", or a duration, which means that long before now.
// A time without a zone is in UTC, as every report's times are.
func ParseTime(text string, now time.Time) (time.Time, error) {
	clean := strings.ToUpper(strings.Join(strings.Fields(text), " "))
	today := now.UTC().Truncate(24 * time.Hour)
	switch clean {
	case "NOW":
		return now, nil
	case "TODAY":
		return today, nil
	case "YESTERDAY":
		return today.AddDate(0, 0, -1), nil
	}
	for _, date := range []string{"2006-1-2", "2006/1/2", "20060102", "2 Jan 2006", "2 January 2006", "Jan 2 2006", "January 2 2006", "Jan 2, 2006", "January 2, 2006"} {
		for _, clock := range []string{"", "T15:04:05", " 15:04:05", "T15:04", " 15:04"} {
			for _, zone := range []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC", " Z0700 UTC"} {
				if t, err := time.Parse(date+clock+zone, clean); err == nil {
					return t, nil
				}
			}
		}
	}
	ago := strings.TrimPrefix(strings.TrimSuffix(strings.TrimSpace(text), " ago"), "-")
	if d, err := ParseDuration(ago); err == nil {
		return now.Add(-d), nil
	}
	return time.Time{}, fmt.Errorf(
		"%q is not a time, or is ambiguous; write one like 2026-03-31, 2026-03-31T14:00:00Z, or 90m for that long ago", text)
}
