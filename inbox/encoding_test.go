package inbox_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestTextThatTheDatabaseCannotHoldStopsNoConsumer(t *testing.T) {
	t.Parallel()
	const foreign = "日本\u2028"
	for _, encoding := range []string{"LATIN1", "SQL_ASCII"} {
		url := testenv.EncodedDatabase(t, encoding)
		testenv.Exec(t, url, `DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET client_encoding = UTF8', current_database()); END $$`)
		db := inboxtest.At(t, url)
		var mended atomic.Bool
		handled := make(chan core.Event, 2)
		c, _ := db.Start(inbox.Config{}, func(_ context.Context, _ pgx.Tx, e core.Event) error {
			if !mended.Load() {
				return core.Permanent(errors.New(foreign))
			}
			handled <- e
			return nil
		})
		handle := func(want inbox.Outcome) {
			ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
			defer cancel()
			outcome, err := c.Handle(ctx, inboxtest.Message(foreign, foreign, "tenantid", foreign))
			require.NoError(t, err)
			require.Equal(t, want, outcome)
		}
		handle(inbox.Dead)
		mended.Store(true)
		db.Exec(`SELECT postern.inbox_retry(id) FROM postern.inbox_parked`)
		db.WaitCount(1, "postern.inbox_event WHERE status = 'PROCESSED'")
		handle(inbox.Duplicate)
		require.Len(t, handled, 1)
		e := <-handled
		assert.Equal(t, []string{foreign, foreign}, []string{e.ID, e.Tenant})

		// Format 1 would have named this one by its header.
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		outcome, err := c.Handle(ctx, withHeaders(paidEnvelope, "content-type", "application/cloudevents+json", "ce_id", foreign))
		cancel()
		require.NoError(t, err)
		assert.Equal(t, inbox.Processed, outcome)
	}
}
