package inbox_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestOrderGuards(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	stale, early, both := inbox.Config{SkipStale: true}, inbox.Config{HoldEarly: true}, inbox.Config{SkipStale: true, HoldEarly: true}
	// An event is its version and a tag: s has a skipped type, k no key. u has no version.
	tests := []struct {
		name       string
		cfg        inbox.Config
		sent, want string
	}{
		{"off by default", inbox.Config{}, "3 1 2", "3 1 2"},
		{"stale is skipped", stale, "1 3 2 4", "1 3 4"},
		{"events share a version", both, "1 2a 2b 3", "1 2a 2b 3"},
		{"early waits", early, "4 3 2 1", "1 2 3 4"},
		{"lower passes what waits for it", both, "1 3 u 2 4", "1 2 3 u 4"},
		{"a late version's events all pass", both, "1 3 2a 2b", "1 2a 2b 3"},
		{"skipped type advances", both, "1 3 2s", "1 3"},
		{"without a key", both, "3k 2k 1k", "1k 2k 3k"},
		{"late is handled unless told", early, "1 2 1b", "1 2 1b"},
	}
	for _, tt := range tests {
		for _, batchSize := range []int{1, 10} {
			t.Run(fmt.Sprint(tt.name, " ", batchSize), func(t *testing.T) {
				t.Parallel()
				source := listOf()
				for id := range strings.FieldsSeq(tt.sent) {
					attributes, key := []string{"aggregateid", "a", "aggregateversion", strings.Trim(id, "absuk")}, "a"
					if strings.HasSuffix(id, "k") {
						key = ""
					}
					source.messages = append(source.messages, message(id, key, attributes...))
				}
				cfg := tt.cfg
				cfg.Name, cfg.BatchSize = t.Name(), batchSize
				inboxtest.Start(t, inbox.Pgx(db.Pool), cfg, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
					if strings.HasSuffix(e.ID, "s") {
						return fmt.Errorf("type %s: %w", e.Type, inbox.ErrSkip)
					}
					return apply(ctx, tx, core.Event{Payload: []byte(cfg.Name + ":" + e.ID)})
				}, source)
				db.WaitCount(len(source.messages), `postern.inbox_event WHERE consumer = $1 AND processed_at IS NOT NULL`, cfg.Name)
				assert.Equal(t, strings.Fields(tt.want), db.Strings(`SELECT split_part(label, ':', 2) FROM effect WHERE starts_with(label, $1) ORDER BY n`, cfg.Name+":"))
			})
		}
	}
}

// Two sources' messages have no order, so the first is awaited.
func TestOneSourcesVersionMakesNoOthersStale(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	c, _ := db.Start(inbox.Config{SkipStale: true}, apply)
	from := func(source, n string) inbox.Message {
		return message(n, "a", "aggregateid", "a", "aggregateversion", n, "source", source)
	}
	assert.Equal(t, inbox.Processed, handle(t, c, from("shop", "5")))
	assert.Equal(t, inbox.Processed, handle(t, c, from("other", "1")))
	assert.Equal(t, inbox.Stale, handle(t, c, from("shop", "2")))
}

func TestGapIsReportedAndCanBeGivenUp(t *testing.T) {
	t.Parallel()
	db, gaps := inboxtest.New(t), make(chan inbox.Gap, 10)
	c, stop := db.Start(inbox.Config{HoldEarly: true, GapTimeout: time.Millisecond, Hooks: inbox.Hooks{Gap: func(g inbox.Gap) { gaps <- g }}}, apply)
	handle(t, c, version("v1", 1))
	assert.Equal(t, inbox.Held, handle(t, c, version("v4", 4)))
	assert.Equal(t, inbox.Held, handle(t, c, version("v9", 9)))
	db.WaitCount(1, `postern.inbox_gap WHERE overdue`)
	assert.Equal(t, inbox.Gap{Consumer: "test", Source: "shop", EventID: "v4", AggregateType: "ORDER", AggregateID: "a", Missing: 2, Waiting: 4}, <-gaps)
	db.Operate("skip_gap", "v4")
	db.WaitCount(1, `postern.inbox_gap WHERE event_id = 'v9' AND missing_version = 5`)
	stop()

	db.Start(inbox.Config{}, apply)
	db.WaitStatus("v9", "PROCESSED")
	assert.Equal(t, []string{"v1", "v4", "v9"}, db.Effects(), "turning the guard off releases what it held")
}

func TestDiscardedVersionLeavesNoGap(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var f faults
	f.set("v1", core.Permanent(errPoison))
	c, _ := db.Start(inbox.Config{HoldEarly: true}, f.handle)
	assert.Equal(t, inbox.Held, handle(t, c, version("v2", 2)))
	assert.Equal(t, inbox.Dead, handle(t, c, version("v1", 1)))
	db.Operate("discard", "v1")
	db.WaitStatus("v2", "PROCESSED")
}

// Two instances are each sent the whole stream, as around a rebalance, and
// handlers fail at random. With a guard, the stream is shuffled too.
func TestEachEventTakesEffectOnceAndInOrder(t *testing.T) {
	t.Parallel()
	const keys, versions = 8, 12
	for seed, cfg := range []inbox.Config{{}, {BatchSize: 16}, {HoldEarly: true}, {HoldEarly: true, SkipStale: true, BatchSize: 16}} {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			db, random := inboxtest.New(t), rand.New(rand.NewPCG(uint64(seed), 1))
			var stream []inbox.Message
			var want []string
			failures := map[string]int{}
			for i := range keys * versions {
				key, n := fmt.Sprint(i%keys), fmt.Sprintf("%02d", i/keys+1)
				stream = append(stream, message(key+"/"+n, key, "aggregateid", key, "aggregateversion", n))
				want = append(want, fmt.Sprintf("%d/%02d", i/versions, i%versions+1))
				if random.IntN(8) == 0 {
					failures[key+"/"+n] = 1 + random.IntN(10)
				}
			}
			var mu sync.Mutex
			handler := func(ctx context.Context, tx pgx.Tx, e core.Event) error {
				err := apply(ctx, tx, e)
				mu.Lock()
				defer mu.Unlock()
				if failures[e.ID]--; failures[e.ID] >= 0 {
					return errPoison
				}
				return err
			}
			cfg.Workers, cfg.Retry.Backoff = 3, []time.Duration{10 * time.Millisecond}
			sources := []*list{listOf(stream...), listOf(stream...)}
			for _, source := range sources {
				if m := source.messages; cfg.HoldEarly {
					random.Shuffle(len(m), func(i, j int) { m[i], m[j] = m[j], m[i] })
				}
				inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, db.URL, 3)), cfg, handler, source)
			}
			for _, source := range sources {
				source.waitAcked(t)
			}
			testenv.Eventually(t, "nothing to be parked", func() bool { return db.Count("postern.inbox_parked") == 0 })
			assert.Equal(t, want, db.Strings(`SELECT label FROM effect ORDER BY left(label, 1), n`))
			assert.Equal(t, len(want), db.Count(`postern.inbox_event WHERE duplicate_count = 1`))
		})
	}
}

func TestALineKeepsItsOrderWhenItsSequenceIsSetBack(t *testing.T) {
	t.Parallel()
	db, f := inboxtest.New(t), &faults{}
	f.set("a1", core.Permanent(errPoison))
	c, _ := db.Start(inbox.Config{}, f.handle)
	db.Exec(`SELECT setval('postern.inbox_line', 100)`)
	assert.Equal(t, inbox.Dead, handle(t, c, message("a1", "a")))
	db.Exec(`ALTER SEQUENCE postern.inbox_line RESTART`)
	assert.Equal(t, inbox.Held, handle(t, c, message("a2", "a")))
	f.mend("a1")
	db.Operate("retry", "a1")
	db.WaitStatus("a2", "PROCESSED")
	assert.Equal(t, []string{"a1", "a2"}, db.Effects())
}
