package timetext

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// moment is a time, and which parts of it were typed.
type moment struct {
	time.Time
	dated, timed, zoned, stretch bool
}

func (m moment) timeOfDay() bool { return m.timed && !m.dated }

// inZoneOf reads a time of day that names no zone in that of the span's other end.
func (m moment) inZoneOf(other moment, now time.Time) moment {
	if m.timeOfDay() && !m.zoned && other.zoned {
		m.Time = time.Date(0, 1, 1, m.Hour(), m.Minute(), m.Second(), m.Nanosecond(), other.Location())
		m.Time = m.on(now)
	}
	return m
}

// on returns the moment's time of day, in its own zone, on the day of t.
func (m moment) on(t time.Time) time.Time {
	year, month, date := t.In(m.Location()).Date()
	return time.Date(year, month, date, m.Hour(), m.Minute(), m.Second(), m.Nanosecond(), m.Location())
}

var (
	// dateAndClock splits off a time of day and its zone. The date may be on either side.
	dateAndClock = regexp.MustCompile(`^(?:(.+?)(?:,? AT |,? |T))??(\d\d?(?::\d\d){1,2}(?:[.,]\d+)?(?: ?[AP]M)?|\d\d? ?[AP]M)` +
		` ?(Z|UTC|(?:UTC)?[+-]\d\d?(?::?\d\d)?(?: UTC)?)?(?: (TODAY|YESTERDAY))?$`)
	offset  = regexp.MustCompile(`([+-])(\d\d??):?(\d\d)?(?: UTC)?$`)
	stretch = regexp.MustCompile(`(?i)^(?:the\s+)?(?:last|past)\s+(.+)`)
	// twoClocks may be from one time to another, though the second looks like an offset.
	twoClocks = regexp.MustCompile(`^(.+ )?(\d\d?)(?::\d\d(?: ?[AP]M)?| ?[AP]M)-(\d\d?)(?::\d\d)?$`)
	// aroundAgo and anUnit are the words about a duration, as in "now-1h" and "an hour ago".
	aroundAgo = regexp.MustCompile(`(?i)^(?:now\s*)?-\s*|\s+ago$|\band\b`)
	anUnit    = regexp.MustCompile(`(?i)^an?\s+`)

	synonyms = strings.NewReplacer("GMT", "UTC", "A.M.", "AM", "P.M.", "PM", "NOON", "12:00", "\u2212", "-", "\u2013", "-")
	// stamps are those of HTTP, date -u, access logs and compact ISO 8601.
	stamps = []string{"Mon, 2 Jan 2006 15:04:05 UTC", time.RFC1123Z, "Mon Jan 2 15:04:05 UTC 2006", "2/Jan/2006:15:04:05 -0700", "20060102T150405Z0700"}

	dates  = []string{"2006-1-2", "2006/1/2", "20060102", "2 Jan 2006", "2 January 2006", "Jan 2 2006", "January 2 2006", "Jan 2, 2006", "January 2, 2006"}
	clocks = []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM", "3PM"}
	zones  = []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC", " Z0700 UTC"}
)

func parse(text string, now time.Time) (moment, error) {
	clean := synonyms.Replace(strings.ToUpper(strings.Join(strings.Fields(text), " ")))
	if mayBeTwo(clean) {
		return moment{}, fmt.Errorf("%q could be two times, or one with an offset; give each end by itself, or put a space before the offset", text)
	}
	for _, layout := range stamps {
		if t, err := time.ParseInLocation(layout, clean, time.UTC); err == nil {
			return moment{Time: t, dated: true, timed: true, zoned: true}, nil
		}
	}
	if clean == "NOW" {
		return moment{Time: now}, nil
	} else if date, ok := parseDate(clean, now.UTC()); ok {
		return moment{Time: date, dated: true}, nil
	} else if m, ok := parseClock(clean, now); ok {
		return m, nil
	}
	ago := anUnit.ReplaceAllString(aroundAgo.ReplaceAllString(strings.TrimSpace(text), ""), "1")
	last := stretch.FindStringSubmatch(ago)
	if last != nil {
		// "last week" may be the calendar's.
		if ago = last[1]; strings.EqualFold(ago, "hour") || strings.EqualFold(ago, "minute") {
			ago = "1" + ago
		}
	}
	if d, err := ParseDuration(ago); err == nil {
		return moment{Time: now.Add(-d), stretch: last != nil}, nil
	}
	return moment{}, fmt.Errorf("%q is not a time, or is ambiguous; write one like 13:30, 2pm, yesterday 14:00, 2026-03-31 or last 10 minutes, "+
		"in UTC or with an offset such as +02:00", text)
}

// mayBeTwo is true of "09:00-10:00". After a date, an earlier second time is an offset.
func mayBeTwo(text string) bool {
	parts := twoClocks.FindStringSubmatch(text)
	if parts == nil {
		return false
	}
	from, _ := strconv.Atoi(parts[2])
	to, _ := strconv.Atoi(parts[3])
	return parts[1] == "" || to >= from
}

// parseDate returns the start of a day, in the zone of now unless the text has one.
func parseDate(text string, now time.Time) (time.Time, bool) {
	today := time.Date(now.Year(), now.Month(), now.Day(), 0, 0, 0, 0, now.Location())
	switch text {
	case "TODAY":
		return today, true
	case "YESTERDAY":
		return today.Add(-day), true
	}
	for _, date := range dates {
		for _, zone := range zones {
			if t, err := time.ParseInLocation(date+zone, text, now.Location()); err == nil {
				return t, true
			}
		}
	}
	return time.Time{}, false
}

// parseClock reads a time of day, which is today's unless it has a date.
func parseClock(text string, now time.Time) (moment, bool) {
	parts := dateAndClock.FindStringSubmatch(text)
	if parts == nil || parts[1] != "" && parts[4] != "" {
		return moment{}, false
	}
	zone := time.UTC
	if o := offset.FindStringSubmatch(parts[3]); o != nil {
		hours, _ := strconv.Atoi(o[1] + o[2])
		minutes, _ := strconv.Atoi(o[1] + cmp.Or(o[3], "0"))
		if max(hours, -hours) > 14 || max(minutes, -minutes) > 59 {
			return moment{}, false
		}
		zone = time.FixedZone("", 3600*hours+60*minutes)
	}
	date, ok := parseDate(cmp.Or(parts[1], parts[4], "TODAY"), now.In(zone))
	for _, layout := range clocks {
		if clock, err := time.ParseInLocation(layout, strings.ReplaceAll(parts[2], " ", ""), zone); ok && err == nil {
			return moment{Time: moment{Time: clock}.on(date), dated: parts[1]+parts[4] != "", timed: true, zoned: parts[3] != ""}, true
		}
	}
	return moment{}, false
}
