package inbox_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
)

// setAside stores messages as a backlog, and handles none.
func setAside(t *testing.T, db *inboxtest.DB, cfg inbox.Config, messages ...inbox.Message) {
	t.Helper()
	defer pause(db)()
	kept := make(chan error, 1)
	_, stop := db.Start(cfg, apply, inbox.SourceFunc(func(ctx context.Context, _ inbox.Deliver) error {
		kept <- inbox.CustodyOf(ctx).Keep(ctx, messages...)
		return nil
	}))
	require.NoError(t, <-kept)
	stop()
}

// spread returns n messages for assertInOrder. Each key is an aggregate.
func spread(n, keys int) []inbox.Message {
	messages := make([]inbox.Message, n)
	for i := range messages {
		key := strconv.Itoa(i % keys)
		messages[i] = message(fmt.Sprintf("bad %s %05d", key, i), key,
			"aggregatetype", "ORDER", "aggregateid", key, "aggregateversion", strconv.Itoa(i/keys+1))
	}
	return messages
}

const transactionsSQL = `(SELECT DISTINCT xmin::text FROM effect) transactions`

func TestABacklogComesBackInBatches(t *testing.T) {
	t.Parallel()
	const n = 1200
	for name, tt := range map[string]struct {
		keys, instances int
		guarded         bool
	}{
		"one key":              {1, 1, false},
		"short lines":          {200, 1, false},
		"a key each":           {n, 1, false},
		"order guards":         {3, 1, true},
		"two instances":        {7, 2, false},
		"guards and instances": {7, 2, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cfg := inboxtest.New(t), inbox.Config{Workers: 2, BatchSize: 50, SkipStale: tt.guarded, HoldEarly: tt.guarded}
			setAside(t, db, cfg, spread(n, tt.keys)...)
			for range tt.instances {
				inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, db.URL, 3)), cfg, apply)
			}
			db.WaitCount(n, `postern.inbox_event WHERE status = 'PROCESSED' AND attempt_count = 1 AND processed_at IS NOT NULL`)
			assertInOrder(t, db, n)
			assert.Zero(t, db.Count("postern.inbox_parked"))
			assert.Less(t, db.Count(transactionsSQL), n/10)
		})
	}
}

func TestAFailureInABacklogHoldsOnlyTheRestOfItsKey(t *testing.T) {
	t.Parallel()
	for _, code := range []string{"handler", "undecodable"} {
		t.Run(code, func(t *testing.T) {
			t.Parallel()
			const n, bad = 200, "bad 0 00060"
			db, cfg := inboxtest.New(t), inbox.Config{BatchSize: 50}
			setAside(t, db, cfg, spread(n, 2)...)
			var f faults
			f.set(bad, core.Permanent(errPoison))
			cfg.Decode = func(m inbox.Message) (core.Event, error) {
				e, err := inbox.Decode(m)
				if _, fails := f.byID.Load(e.ID); fails && code == "undecodable" {
					err = errPoison
				}
				return e, err
			}
			db.Start(cfg, f.handle)
			db.WaitStatus(bad, "DEAD")
			db.WaitCount(130, "effect")
			assertInOrder(t, db, 130)
			assert.Equal(t, 69, db.Count(`postern.inbox_parked WHERE status = 'HELD' AND attempt_count = 0`))

			f.mend(bad)
			db.Operate("retry", bad)
			db.WaitCount(n, "effect")
			assertInOrder(t, db, n)
		})
	}
}

func TestABatchOfABacklogHasOneTenantAndKeepsItsSkips(t *testing.T) {
	t.Parallel()
	db, cfg := inboxtest.New(t), inbox.Config{BatchSize: 50}
	var messages []inbox.Message
	for i := range 60 {
		messages = append(messages, message(fmt.Sprintf("bad a %02d", i), "a", "tenantid", strconv.Itoa(i/20%2)))
	}
	setAside(t, db, cfg, messages...)
	db.Start(cfg, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if err := apply(ctx, tx, e); err != nil || e.ID != "bad a 07" {
			return err
		}
		return inbox.ErrSkip
	})
	db.WaitCount(60, "effect")
	assertInOrder(t, db, 60)
	assert.Less(t, db.Count(transactionsSQL), 10)
	assert.Zero(t, db.Count(`(SELECT FROM effect JOIN postern.inbox_event ON event_id = label
		GROUP BY effect.xmin::text HAVING count(DISTINCT tenant_id) > 1) mixed`))
	assert.Equal(t, []string{"bad a 07"}, db.Strings(`SELECT event_id FROM postern.inbox_event WHERE status = 'SKIPPED'`))
}

func TestSettingAsideMakesNoKeylessVersionStale(t *testing.T) {
	t.Parallel()
	for _, batchSize := range []int{1, 20} {
		t.Run(fmt.Sprint("batches of ", batchSize), func(t *testing.T) {
			t.Parallel()
			const n = 300
			db, cfg := inboxtest.New(t), inbox.Config{SkipStale: true, BatchSize: batchSize}
			messages := make([]inbox.Message, n)
			for i := range messages {
				messages[i] = message(fmt.Sprintf("bad a %03d", i), "", "aggregatetype", "ORDER", "aggregateid", "a", "aggregateversion", strconv.Itoa(i+1))
			}
			cfg.Decode = func(m inbox.Message) (core.Event, error) {
				e, err := inbox.Decode(m)
				e.Key = ""
				return e, err
			}
			setAside(t, db, cfg, messages[:n-2]...)
			resume, source := pause(db), listOf(messages[n-2:]...)
			inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, db.URL, 3)), cfg, apply, source)
			inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, db.URL, 3)), cfg, apply)
			source.waitDelivered(t)
			resume()
			db.WaitCount(n, `postern.inbox_event WHERE processed_at IS NOT NULL`)
			assert.Zero(t, db.Count(`postern.inbox_event WHERE status = 'STALE'`))
			assertInOrder(t, db, n)
		})
	}
}
