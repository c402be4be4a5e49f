package reconcile_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox/reconcile"
	"github.com/postern/postern/internal/testsupport/opstest"
)

func TestRepairNeverEnqueuesAnEventTwice(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		name, aggregate, enqueues, want string
	}{
		{"another route has it", "a", "Changed", "another route has"},
		{"the repair does not satisfy the check", "b", "Other", "rolled back"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			r := opstest.New(t)
			r.Put("former", "a1")
			writer, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: r.Routes("q")})
			require.NoError(t, err)
			checks := open(t, r.URL, reconcile.Config{MissingEvents: []reconcile.MissingEvents{{
				Name:  "quotes",
				Query: `SELECT '` + tt.aggregate + `' AS aggregate_id, now() AS changed_at, 'Changed' AS event_type, 'q' AS route`,
				Repair: func(ctx context.Context, tx pgx.Tx, row reconcile.Missing) error {
					return writer.Enqueue(ctx, core.Pgx(tx), core.Event{Type: tt.enqueues, AggregateID: row.AggregateID})
				},
			}}})
			report, err := checks.Once(t.Context())
			require.NoError(t, err)
			var summaries string
			for _, f := range report.Findings {
				summaries += f.Summary
			}
			assert.Contains(t, summaries, tt.want)
			assert.Equal(t, 1, r.Inbox.Count("postern.outbox"))
		})
	}
}
