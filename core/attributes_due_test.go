package core_test

import (
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
)

func TestDueTimeIsSentOnlyWhereTheEventWouldLookOld(t *testing.T) {
	t.Parallel()
	noon := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	for name, tt := range map[string]struct {
		occurred, available time.Time
		want                string
	}{
		"ordinary":            {occurred: noon.Add(-time.Millisecond)},
		"future-dated":        {occurred: noon.Add(time.Hour)},
		"backdated":           {occurred: noon.Add(-time.Hour), want: "2026-01-01T12:00:00Z"},
		"delayed":             {occurred: noon, available: noon.Add(time.Hour), want: "2026-01-01T13:00:00Z"},
		"due before enqueued": {occurred: noon.Add(-2 * time.Hour), available: noon.Add(-time.Hour), want: "2026-01-01T12:00:00Z"},
	} {
		m := core.Message{Event: core.Event{OccurredAt: tt.occurred, AvailableAt: tt.available}, CreatedAt: noon}
		assert.Equal(t, tt.want, maps.Collect(m.Attributes)["duetime"], name)
	}
}
