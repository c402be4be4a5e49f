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

func TestTimesAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	now := time.Date(2026, 4, 1, 12, 0, 0, 0, time.UTC)
	for want, texts := range map[string][]string{
		"2026-03-31T00:00:00Z":   {"2026-03-31", "2026/3/31", "20260331", "31 mar 2026", "March 31, 2026", "Yesterday", "36h", "1d12h ago", "-36h"},
		"2026-03-31T14:00:00Z":   {"2026-03-31T14:00:00Z", "2026-03-31t16:00:00+02:00", "2026-03-31 14:00", "2026-03-31 16:00:00+02", "2026-03-31 14:00:00 utc"},
		"2026-03-31T14:00:00.5Z": {"2026-03-31T14:00:00.500Z"},
	} {
		for _, text := range texts {
			got, err := timetext.ParseTime(text, now)
			require.NoError(t, err, text)
			assert.Equal(t, want, got.UTC().Format(time.RFC3339Nano), text)
		}
	}
	for _, text := range []string{"", "03/04/2026", "2026-02-30", "2026-03-31 14:00 CST", "14:00", "soon"} {
		_, err := timetext.ParseTime(text, now)
		require.ErrorContains(t, err, strconv.Quote(text))
	}
}
