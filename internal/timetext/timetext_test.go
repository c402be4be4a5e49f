package timetext_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/timetext"
)

func TestDurationsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"30d": 30 * day, " 30D\r\n": 30 * day, "30 days": 30 * day, "90m": 90 * time.Minute, "1h30m": 90 * time.Minute,
		"1H 30M": 90 * time.Minute, "1.5h": 90 * time.Minute, "2w": 14 * day, "250ms": 250 * time.Millisecond, "0": 0, "0s": 0,
	} {
		got, err := timetext.ParseDuration(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "30", "d", "-1h", "3M", "3 months", "1y", "1,5h", "99999999999d", "1h30"} {
		_, err := timetext.ParseDuration(text)
		require.ErrorContains(t, err, strconv.Quote(text))
	}
}

// now is in a zone where it is already the next day, which must not matter.
var now = time.Date(2026, 4, 1, 15, 0, 0, 123456789, time.UTC).In(time.FixedZone("", 12*3600))

func TestTimesAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	for want, texts := range map[string][]string{
		"2026-03-31T00:00:00Z": {"2026-03-31", "2026/3/31", "20260331", "31 mar 2026", "March 31, 2026", "Yesterday", "39h", "1d15h ago", "-39h", "yesterday 12am"},
		"2026-03-31T14:00:00Z": {
			"2026-03-31T14:00:00Z", "2026-03-31t16:00:00+02:00", "2026-03-31 14:00", "2026-03-31 16:00:00+02", "2026-03-31 14:00:00 utc",
			"2026-03-31 16:00:00 +0200 UTC", "yesterday 14:00", "Yesterday at 2 PM", "2pm yesterday", "March 31, 2026, 2:00pm", "yesterday 19:30 +530",
			"yesterday 2 p.m. GMT", "Tue, 31 Mar 2026 14:00:00 GMT", "Tue Mar 31 14:00:00 UTC 2026", "31/Mar/2026:16:00:00 +0200", "20260331T140000Z",
			"2026-03-31 09:00-05:00", "2026-03-31T04:00-10:00", "2026-03-31 04:00:00-10", "yesterday 09:00 \u221205:00", "1 day and 1 hour ago",
		},
		"2026-03-31T14:00:00.5Z": {"2026-03-31T14:00:00.500Z"},
		"2026-04-01T14:00:00Z":   {"14:00", "2pm", "today 14:00", "16:00 +02:00", "9am UTC-5", "last hour", "past 60 min", "02:00+12", "an hour ago", "now-1h"},
		"2026-04-01T12:00:00Z":   {"noon", "today at noon"},
		"2026-04-01T14:50:00Z":   {"last 10 minutes", "Last 10m", "10 Minutes Ago"},
	} {
		for _, text := range texts {
			got, err := timetext.ParseSpan(text, "", now)
			require.NoError(t, err, text)
			assert.Equal(t, want, got.Since.UTC().Format(time.RFC3339Nano), text)
			assert.Empty(t, got.Notes, text)
		}
	}
	for _, text := range []string{
		" ", "03/04/2026", "2026-02-30", "2026-03-31 14:00 CST", "14", "13pm", "25:00", "14:00 +25", "soon", "last week", "last 3M", "today 2pm yesterday", "monday 14:00",
		"09:00-10:00", "22:00-02:00", "9am-11", "yesterday 09:00-09:30", "2026-03-31 09:00\u201310:00", "Tue Mar 31 14:00:00 CST 2026",
	} {
		_, err := timetext.ParseSpan(text, "", now)
		require.ErrorContains(t, err, strconv.Quote(text))
	}
}

func TestEndsOfASpanAreReadTogether(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		since, until, from, before string
		notes                      int
	}{
		{"2026-03-30", "2026-03-30", "03-30 00:00:00", "03-31 00:00:00", 0},
		{"yesterday", "today", "03-31 00:00:00", "04-02 00:00:00", 0},
		{"2026-03-30", "2026-03-31 00:00", "03-30 00:00:00", "03-31 00:00:00", 0},
		{"yesterday 13:00", "2pm", "03-31 13:00:00", "03-31 14:00:00", 0},
		{"14:30", "15:30", "04-01 14:30:00", "04-01 15:30:00", 0},
		{"23:00", "1am", "03-31 23:00:00", "04-01 01:00:00", 1},
		{"14:00", "13:00", "04-01 14:00:00", "04-01 13:00:00", 0},
		{"yesterday 18:00", "9:00", "03-31 18:00:00", "04-01 09:00:00", 0},
		{"13:00 +02:00", "14:00", "04-01 11:00:00", "04-01 12:00:00", 0},
		{"16:00", "16:30 +02:00", "04-01 14:00:00", "04-01 14:30:00", 0},
		{"13:00 +02:00", "14:00 UTC", "04-01 11:00:00", "04-01 14:00:00", 0},
		{"30m", "16:00", "04-01 14:30:00", "04-01 16:00:00", 0},
		{"3d", "16:00", "03-29 15:00:00", "03-31 16:00:00", 1},
		{"last 10 minutes", "now", "04-01 14:50:00", "04-01 15:00:01", 0},
	} {
		got, err := timetext.ParseSpan(tt.since, tt.until, now)
		require.NoError(t, err)
		assert.Equal(t, "at or after 2026-"+tt.from+" UTC and before 2026-"+tt.before+" UTC", got.String(), "%s to %s", tt.since, tt.until)
		assert.Len(t, got.Notes, tt.notes, "%s to %s", tt.since, tt.until)
	}
	_, err := timetext.ParseSpan("", "last 10 minutes", now)
	require.ErrorContains(t, err, "give it as the start")
	_, err = timetext.ParseSpan("", "0001-01-01T00:00:00Z", now)
	require.ErrorContains(t, err, "unset time", "it would be no bound at all")
}
