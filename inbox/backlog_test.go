package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// assertInOrder checks that n effects labelled "bad KEY NUMBER" took place, each key's in order.
func assertInOrder(t *testing.T, db *inboxtest.DB, n int) {
	t.Helper()
	labels, last := db.Strings(`SELECT label FROM effect WHERE label LIKE 'bad %' ORDER BY n`), map[string]string{}
	assert.Len(t, labels, n)
	for _, label := range labels {
		key := strings.Fields(label)[1]
		require.Greater(t, label, last[key])
		last[key] = label
	}
}

func TestABacklogHoldsBackNothingElse(t *testing.T) {
	t.Parallel()
	type fault func(ctx context.Context, mended <-chan struct{}) error
	fails := func(err error) fault { return func(context.Context, <-chan struct{}) error { return err } }
	unavailable := fails(core.Unavailable(errPoison))
	var slow fault = func(context.Context, <-chan struct{}) error {
		time.Sleep(400 * time.Millisecond)
		return nil
	}
	var hangs fault = func(ctx context.Context, mended <-chan struct{}) error {
		select {
		case <-ctx.Done():
		case <-mended:
		}
		return ctx.Err()
	}
	for _, tt := range []struct {
		name      string
		fault     fault
		keys      int
		tenant    string
		batchSize int
		attempts  bool
	}{
		{name: "unavailable key", fault: unavailable, keys: 1},
		{name: "key in conflict", fault: fails(&pgconn.PgError{Code: "40001"}), keys: 1, batchSize: 50, attempts: true},
		{name: "slow key", fault: slow, keys: 1},
		{name: "hanging key", fault: hangs, keys: 1, batchSize: 50},
		{name: "unavailable tenant", fault: unavailable, keys: 100, tenant: "bad", batchSize: 50},
		{name: "slow tenant", fault: slow, keys: 100, tenant: "bad"},
		{name: "hanging tenant", fault: hangs, keys: 100, tenant: "bad"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			n, bufferBytes := 600, 30_000
			if tt.name == "slow key" {
				n, bufferBytes = 4200, 0 // By default it holds 4,096.
			}
			db, source, mended := inboxtest.New(t), listOf(), make(chan struct{})
			for i := range n {
				key := strconv.Itoa(i % tt.keys)
				source.messages = append(source.messages, message(fmt.Sprintf("bad %s %05d", key, i), key, "tenantid", tt.tenant))
			}
			for i := range 20 {
				source.messages = append(source.messages, message(fmt.Sprint("good ", i), fmt.Sprint("good ", i)))
			}
			cfg := inbox.Config{
				BatchSize: tt.batchSize, MaxBufferBytes: bufferBytes, Timeout: time.Hour, Retry: core.RetryPolicy{Backoff: []time.Duration{time.Second}},
			}
			inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, db.URL+"&synchronous_commit=off", 4)), cfg, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
				select {
				case <-mended:
				default:
					if strings.HasPrefix(e.ID, "bad") {
						if err := tt.fault(ctx, mended); err != nil {
							return err
						}
					}
				}
				return apply(ctx, tx, e)
			}, source)
			db.WaitCount(20, `effect WHERE label LIKE 'good%'`)
			db.WaitCount(n/2, `postern.inbox_parked`)
			assert.Equal(t, tt.attempts, db.Count(`postern.inbox_parked WHERE attempt_count > 0`) > 0)

			close(mended)
			source.waitAcked(t)
			testenv.Eventually(t, "nothing to be parked", func() bool { return db.Count("postern.inbox_parked") == 0 })
			assertInOrder(t, db, n)
		})
	}
}

// Many subscribers wait for each acknowledgement, so there is nothing to compare a failure with.
func TestAnUnavailableKeyDoesNotStopASourceThatWaitsForEachMessage(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var f faults
	f.set("a1", core.Unavailable(errPoison))
	c, _ := db.Start(fragile, f.handle)
	assert.Equal(t, inbox.Failed, handle(t, c, message("a1", "a")))
	assert.Equal(t, inbox.Held, handle(t, c, message("a2", "a")))
	assert.Equal(t, inbox.Processed, handle(t, c, message("b1", "b")))
	assert.Equal(t, []string{"unavailable 0"}, db.Strings(`SELECT last_error_code || ' ' || attempt_count FROM postern.inbox_parked WHERE event_id = 'a1'`))
	f.mend("a1")
	db.WaitStatus("a2", "PROCESSED")
	assert.Equal(t, []string{"b1", "a1", "a2"}, db.Effects())
}

func TestWhatIsSetAsideIsStoredWholeAndOnce(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	empty, tombstone, other := message("empty", "a"), message("tombstone", "a"), message("v2", "a")
	empty.Body, tombstone.Body, other.Body = []byte{}, nil, []byte("other")
	resume := pause(db)
	kept := make(chan error, 1)
	db.Start(inbox.Config{HoldEarly: true}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		m, _ := inbox.MessageFrom(ctx)
		return apply(ctx, tx, core.Event{Payload: fmt.Appendf(nil, "%s %q %t", e.ID, m.Body, m.Body == nil)})
	}, inbox.SourceFunc(func(ctx context.Context, _ inbox.Deliver) error {
		kept <- inbox.CustodyOf(ctx).Keep(ctx, version("v3", 3), version("v2", 2), empty, version("v2", 2), other, tombstone, version("v1", 1))
		<-ctx.Done()
		return nil
	}))
	require.NoError(t, <-kept)
	resume()
	db.WaitCount(5, "effect")
	assert.Equal(t, []string{`v1 "v1" false`, `v2 "v2" false`, `v3 "v3" false`, `empty "" false`, `tombstone "" true`}, db.Effects())
	assert.Equal(t, 1, db.Count(`postern.inbox_conflict`))
	assert.Equal(t, 1, db.Count(`postern.inbox_event WHERE duplicate_count = 2`))
}

// park stores n messages of each key, as a failure of its first would leave them.
func park(t *testing.T, db *inboxtest.DB, n int, tenant string, keys ...string) {
	source := listOf()
	for _, key := range keys {
		for i := range n {
			source.messages = append(source.messages, message(fmt.Sprintf("bad %s %05d", key, i), key, "tenantid", tenant))
		}
	}
	_, stop := db.Start(inbox.Config{}, func(context.Context, pgx.Tx, core.Event) error { return core.Permanent(errPoison) }, source)
	source.waitAcked(t)
	stop()
}

func TestReleasingALineBehindAnOldSnapshotIsLinear(t *testing.T) {
	t.Parallel()
	const n = 1500
	for name, cfg := range map[string]inbox.Config{
		"alone":        {},
		"in batches":   {BatchSize: 5},
		"order guards": {SkipStale: true, HoldEarly: true, BatchSize: 5},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := inboxtest.New(t)
			setAside(t, db, cfg, spread(n, 1)...)
			old, err := db.Pool.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
			require.NoError(t, err)
			defer old.Rollback(t.Context())
			require.NoError(t, exec(t.Context(), old, `SELECT FROM effect`))

			pool := inboxtest.Pool(t, db.URL+"&synchronous_commit=off", 2)
			began := time.Now()
			_, stop := inboxtest.Start(t, inbox.Pgx(pool), cfg, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
				// This is no plain query, so the transaction's guard is opened.
				return errors.Join(exec(ctx, tx, `SET LOCAL work_mem = '5MB'`), apply(ctx, tx, e))
			})
			db.WaitCount(n, "effect")
			stop()
			pool.Close() // Its sessions report their counts as they end.
			db.WaitCount(1, `pg_stat_user_tables WHERE relname = 'effect' AND n_tup_ins = $1`, n)
			// Each second's poll passes the deleted rows once. A search from the start of the line reads n*n/2.
			assert.Empty(t, db.Strings(`SELECT indexrelname || ' ' || idx_tup_read FROM pg_stat_user_indexes WHERE idx_tup_read > $1::bigint *
				CASE WHEN indexrelname IN ('inbox_parked_due', 'inbox_parked_lane') THEN 10 + 2 * $2::bigint WHEN relname = 'inbox_version' THEN 8 ELSE 30 END`,
				n, int(time.Since(began).Seconds())))
			assertInOrder(t, db, n)
		})
	}
}

func TestARestoredMessageGoesBeforeTheRestOfItsLine(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	park(t, db, 3, "", "a")
	db.Operate("discard", "bad a 00000")
	db.Exec(`SELECT postern.inbox_restore('test', 'shop', 'bad a 00000', now() + interval '1 s')`)
	db.Start(inbox.Config{}, apply)
	db.WaitCount(3, "effect")
	assertInOrder(t, db, 3)
}

func TestOneLanesDueMessagesHideNoOthers(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	keys := make([]string, 600)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	park(t, db, 1, "down", keys...)
	park(t, db, 1, "up", "other")
	db.Exec(`SELECT postern.inbox_retry(id, parked_at) FROM postern.inbox_parked`)
	var calls atomic.Int32
	db.Start(inbox.Config{}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if e.Tenant == "down" {
			calls.Add(1)
			return core.Unavailable(errors.New("its service is down"))
		}
		return apply(ctx, tx, e)
	})
	db.WaitCount(1, "effect")
	assert.Less(t, calls.Load(), int32(100))
}

// Around a rebalance, one instance sets aside what the other is sent again.
func TestABatchDoesNotPassWhatAnotherInstanceIsSettingAside(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	db.Exec(`CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON postern.inbox_parked INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION linger()`)
	gate, err := db.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer gate.Rollback(t.Context())
	require.NoError(t, exec(t.Context(), gate, `SELECT pg_advisory_xact_lock(1)`))
	const waiting = `pg_stat_activity WHERE datname = current_database() AND wait_event = $1`

	resume, source := pause(db), listOf(message("a1", "a"), message("a2", "a"))
	inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, db.URL, 3)), inbox.Config{BatchSize: 10}, apply, source,
		inbox.SourceFunc(func(ctx context.Context, _ inbox.Deliver) error {
			return inbox.CustodyOf(ctx).Keep(ctx, message("a1", "a"))
		}))
	source.waitDelivered(t)
	db.WaitCount(1, waiting, "advisory")
	resume()
	db.WaitCount(1, waiting, "transactionid")
	require.NoError(t, gate.Rollback(t.Context()))
	db.WaitCount(2, "effect")
	assert.Equal(t, []string{"a1", "a2"}, db.Effects())
}
