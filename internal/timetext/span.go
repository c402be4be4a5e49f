package timetext

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Span is the time from Since up to, but without, Until. A zero one is no bound.
type Span struct {
	Since, Until time.Time
	// Notes say which day was taken for a time of day, where that is not today.
	Notes []string
}

// ParseSpan reads the two ends of a span, either of which may be empty.
//
// An end is a date, "today" or "yesterday", a time of day, both, "now", or a duration
// for that long ago. A date as the end includes that day. A time without a zone is in
// UTC, as every report's times are. A time of day alone is the latest that has passed,
// but as the end it is on the day of a start that names a date or a time of day.
func ParseSpan(since, until string, now time.Time) (span Span, err error) {
	var start, end moment
	// Whole seconds are easier to read back, and rounding outwards leaves nothing out.
	if since != "" {
		if start, err = parse(since, now.Truncate(time.Second)); err != nil {
			return span, err
		}
		span.Since = span.latest(start, since, now)
	}
	if until == "" {
		return span, nil
	}
	if end, err = parse(until, now.Add(time.Second-1).Truncate(time.Second)); err != nil {
		return span, err
	}
	switch {
	case end.stretch:
		return span, fmt.Errorf("%q is a stretch of time that ends now; give it as the start", until)
	case end.dated && !end.timed:
		span.Until = end.AddDate(0, 0, 1)
	case end.timed && !end.dated && (start.dated || start.timed):
		span.Until = end.on(span.Since)
		// 23:00 to 01:00 passes midnight, while 14:00 to 13:00 is a slip, for the caller to refuse.
		if span.Since.Sub(span.Until) >= day/2 {
			span.Until = span.Until.Add(day)
		}
	default:
		span.Until = span.latest(end, until, now)
	}
	return span, nil
}

// latest moves a time of day that is yet to come back to yesterday, and says so: whoever
// typed it may have meant another zone.
func (s *Span) latest(m moment, typed string, now time.Time) time.Time {
	if m.dated || !m.timed || !m.After(now) {
		return m.Time
	}
	s.Notes = append(s.Notes, fmt.Sprintf("%q has not come yet today, so it is read as yesterday's. It is now %s UTC; for another zone, add an offset such as +02:00.",
		typed, now.UTC().Format("15:04")))
	return m.Add(-day)
}

// String says the span in words.
func (s Span) String() string {
	const layout = time.DateTime + ".999 UTC"
	var words []string
	if !s.Since.IsZero() {
		words = append(words, "at or after "+s.Since.UTC().Format(layout))
	}
	if !s.Until.IsZero() {
		words = append(words, "before "+s.Until.UTC().Format(layout))
	}
	return strings.Join(words, " and ")
}

// moment is a time, and which parts of it were typed.
type moment struct {
	time.Time
	dated, timed, stretch bool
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

	dates  = []string{"2006-1-2", "2006/1/2", "20060102", "2 Jan 2006", "2 January 2006", "Jan 2 2006", "January 2 2006", "Jan 2, 2006", "January 2, 2006"}
	clocks = []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM", "3PM"}
	zones  = []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC", " Z0700 UTC"}
)

func parse(text string, now time.Time) (moment, error) {
	clean := strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if clean == "NOW" {
		return moment{Time: now}, nil
	} else if date, ok := parseDate(clean, now.UTC()); ok {
		return moment{Time: date, dated: true}, nil
	} else if m, ok := parseClock(clean, now); ok {
		return m, nil
	}
	ago := strings.TrimPrefix(strings.TrimSuffix(strings.TrimSpace(text), " ago"), "-")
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
			return moment{Time: moment{Time: clock}.on(date), dated: parts[1]+parts[4] != "", timed: true}, true
		}
	}
	return moment{}, false
}
