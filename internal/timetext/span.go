package timetext

import (
	"fmt"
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
// UTC, as every report's times are, but a time of day alone takes the other end's zone.
// It is the latest that has passed, but as the end it is on the day of a start that
// names a date or a time of day.
func ParseSpan(since, until string, now time.Time) (span Span, err error) {
	var start, end moment
	// Whole seconds are easier to read back, and rounding outwards leaves nothing out.
	if since != "" {
		if start, err = parse(since, now.Truncate(time.Second)); err != nil {
			return span, err
		}
	}
	if until != "" {
		if end, err = parse(until, now.Add(time.Second-1).Truncate(time.Second)); err != nil {
			return span, err
		}
	}
	start, end = start.inZoneOf(end, now), end.inZoneOf(start, now)
	span.Since = span.latest(start, since, now)
	switch {
	case until == "":
	case end.stretch:
		return span, fmt.Errorf("%q is a stretch of time that ends now; give it as the start", until)
	case end.IsZero():
		return span, fmt.Errorf("%q is what an unset time looks like; give a real end, or none", until)
	case end.dated && !end.timed:
		span.Until = end.AddDate(0, 0, 1)
	case end.timeOfDay() && (start.dated || start.timed):
		if span.Until = end.on(span.Since); overnight(span.Since.In(end.Location()), span.Until) {
			span.Until = span.Until.Add(day)
		}
	case end.timeOfDay() && !end.Add(-day).After(span.Since):
		span.Until = end.Time // Yesterday's would come before the start.
	default:
		span.Until = span.latest(end, until, now)
	}
	return span, nil
}

// overnight reports whether two times of one day pass midnight, as 18:00 to 09:00 does.
// 14:00 to 13:00 is a slip, for the caller to refuse.
func overnight(from, to time.Time) bool {
	return from.Sub(to) >= day/2 || from.Hour() >= 17 && to.Hour() < 12
}

// latest moves a time of day that is yet to come back to yesterday, and says so: whoever
// typed it may have meant another zone.
func (s *Span) latest(m moment, typed string, now time.Time) time.Time {
	if !m.timeOfDay() || !m.After(now) {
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
