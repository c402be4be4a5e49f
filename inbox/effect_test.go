package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/cause"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
)

type billing = inbox.Effect[pgx.Tx, string]

// gateway notes each call, and answers with what is scripted for the event, or else succeeds.
type gateway struct {
	mu      sync.Mutex
	calls   []string
	keys    map[string][]string
	scripts map[string][]func(context.Context) error
	// faults fails Record or GiveUp, after their writes.
	faults
}

func newGateway() *gateway {
	return &gateway{keys: map[string][]string{}, scripts: map[string][]func(context.Context) error{}}
}

func (g *gateway) script(id string, steps ...func(context.Context) error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.scripts[id] = steps
}

func fail(err error) func(context.Context) error { return func(context.Context) error { return err } }

func untilCancelled(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }

// gate returns a step that ignores its context, and succeeds once it is opened.
func gate(t *testing.T) (step func(context.Context) error, open func()) {
	opened := make(chan struct{})
	open = sync.OnceFunc(func() { close(opened) })
	context.AfterFunc(t.Context(), open)
	return func(context.Context) error { <-opened; return nil }, open
}

func (g *gateway) call(ctx context.Context, key string, e core.Event) (string, error) {
	step := fail(nil)
	g.mu.Lock()
	g.calls, g.keys[e.ID] = append(g.calls, e.ID), append(g.keys[e.ID], key)
	if steps := g.scripts[e.ID]; len(steps) > 0 {
		step, g.scripts[e.ID] = steps[0], steps[1:]
	}
	g.mu.Unlock()
	return "paid", step(ctx)
}

func (g *gateway) called() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.calls)
}

func (g *gateway) keysOf(id string) []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.keys[id])
}

func (g *gateway) await(t *testing.T, id string, calls int) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("%d calls for %s", calls, id), func() bool { return len(g.keysOf(id)) >= calls })
}

func compensation(cause error) string {
	if errors.Is(cause, inbox.ErrOutcomeUnknown) {
		return "unknown"
	}
	return "refused"
}

// effect labels its effects with the event's id and what became of it.
func (g *gateway) effect() billing {
	write := func(ctx context.Context, tx pgx.Tx, e core.Event, what string) error {
		e.Payload = []byte(e.ID + " " + what)
		return g.handle(ctx, tx, e)
	}
	return billing{Call: g.call, Record: write, GiveUp: func(ctx context.Context, tx pgx.Tx, e core.Event, cause error) error {
		return write(ctx, tx, e, compensation(cause))
	}}
}

func startEffect(t *testing.T, db *inboxtest.DB, cfg inbox.Config, e billing, sources ...inbox.Source) (*inbox.Consumer, func()) {
	return inboxtest.StartEffect(t, inbox.Pgx(db.Pool), cfg, e, sources...)
}

func attempts(n int) core.RetryPolicy {
	return core.RetryPolicy{Backoff: []time.Duration{time.Millisecond}, MaxAttempts: n}
}

// expireClaims stands in for the wait until claims run out.
func expireClaims(db *inboxtest.DB) {
	db.Exec(`UPDATE postern.inbox_parked SET next_attempt_at = now() WHERE id IN (
		SELECT id FROM postern.inbox_parked WHERE claim IS NOT NULL FOR UPDATE SKIP LOCKED)`)
}

func TestEffectEndsAsItsCallsDo(t *testing.T) {
	t.Parallel()
	type steps = []func(context.Context) error
	declined := fail(&core.Failure{Kind: core.KindPermanent, Code: "declined", Err: errors.New("no funds")})
	tests := []struct {
		id             string
		script         steps
		calls          int
		status, effect string
	}{
		{"succeeds", nil, 1, "PROCESSED", "paid"},
		{"fails once", steps{fail(errPoison)}, 2, "PROCESSED", "paid"},
		{"declined", steps{declined}, 1, "GIVEN_UP", "refused"},
		{"fails, then declined", steps{fail(errPoison), declined}, 2, "GIVEN_UP", "unknown"},
		{"deferred, then declined", steps{fail(core.Deferred(errPoison, time.Now())), declined}, 2, "GIVEN_UP", "unknown"},
		{"times out as a refusal", steps{func(ctx context.Context) error { return core.Permanent(untilCancelled(ctx)) }}, 1, "GIVEN_UP", "unknown"},
		{"fails, then skipped", steps{fail(errPoison), fail(inbox.ErrSkip)}, 2, "GIVEN_UP", "unknown"},
		{"times out, then declined", steps{untilCancelled, declined}, 2, "GIVEN_UP", "unknown"},
		{"panics, then declined", steps{func(context.Context) error { panic("oops") }, declined}, 2, "GIVEN_UP", "unknown"},
		{"uses its attempts", steps{fail(errPoison), fail(errPoison)}, 2, "GIVEN_UP", "unknown"},
		{"succeeds after its deadline", steps{func(ctx context.Context) error { <-ctx.Done(); return nil }}, 1, "PROCESSED", "paid"},
		{"deferred", slices.Repeat(steps{fail(core.Deferred(errPoison, time.Now()))}, 2), 3, "PROCESSED", "paid"},
		{"skipped", steps{fail(inbox.ErrSkip)}, 1, "SKIPPED", ""},
	}
	db, g := inboxtest.New(t), newGateway()
	var settled, causes sync.Map
	e := g.effect()
	giveUp := e.GiveUp
	e.GiveUp = func(ctx context.Context, tx pgx.Tx, e core.Event, cause error) error {
		f := core.Classify(cause)
		causes.Store(e.ID, fmt.Sprint(f.Kind, " ", f.Code, " ", cause, " ", inbox.EffectKey(ctx)))
		return giveUp(ctx, tx, e, cause)
	}
	c, stop := startEffect(t, db, inbox.Config{Retry: attempts(2), Timeout: time.Second, Hooks: inbox.Hooks{
		Handle: func(ctx context.Context, h inbox.Handling, next func(context.Context) error) error {
			settled.Store(h.Event.ID+" "+string(h.Step), true)
			return next(ctx)
		},
		Settled: func(h inbox.Handling, o inbox.Outcome, _ string) { settled.Store(h.Event.ID+" "+string(o), true) },
	}}, e)
	for _, test := range tests {
		g.script(test.id, test.script...)
		assert.Equal(t, inbox.Held, handle(t, c, message(test.id, test.id)))
	}
	var effects []string
	keys := map[string]bool{}
	for _, test := range tests {
		db.WaitStatus(test.id, test.status)
		assert.Equal(t, inbox.Duplicate, handle(t, c, message(test.id, test.id)))
		key := g.keysOf(test.id)[0]
		assert.Equal(t, slices.Repeat([]string{key}, test.calls), g.keysOf(test.id), test.id)
		if keys[key] = true; test.effect != "" {
			effects = append(effects, test.id+" "+test.effect)
		}
	}
	stop()
	assert.Len(t, keys, len(tests))
	assert.ElementsMatch(t, effects, db.Effects())
	assert.Zero(t, db.Count("postern.inbox_parked")+db.Count("postern.inbox_event WHERE calls IS NOT NULL"))
	assert.Equal(t, []string{"no funds"}, db.Strings(`SELECT last_error FROM postern.inbox_event WHERE event_id = 'declined'`))
	seen, _ := causes.Load("declined")
	assert.Equal(t, "permanent declined no funds "+g.keysOf("declined")[0], seen)
	for _, told := range []string{"succeeds call", "succeeds record", "succeeds processed", "declined give_up", "declined given_up"} {
		_, ok := settled.Load(told)
		assert.True(t, ok, told)
	}
}

func TestEffectKeyNeverChanges(t *testing.T) {
	assert.Equal(t, "dbfb912c-88ac-4aac-84e7-c29fc16b347b", cause.Key("test", "shop", "1"))
	assert.NotEqual(t, cause.Key("test", "shop", "1"), cause.Key("tes", "tshop", "1"))
}

func TestNewEffectNamesTheBadField(t *testing.T) {
	for field, spoil := range map[string]func(*billing, *inbox.Config){
		"Call":                  func(e *billing, _ *inbox.Config) { e.Call = nil },
		"Record":                func(e *billing, _ *inbox.Config) { e.Record = nil },
		"Limit.Rate":            func(e *billing, _ *inbox.Config) { e.Limit.Rate = math.NaN() },
		"LaneLimit.Concurrency": func(e *billing, _ *inbox.Config) { e.LaneLimit.Concurrency = -1 },
		"Workers":               func(_ *billing, cfg *inbox.Config) { cfg.Workers = -1 },
	} {
		e, cfg := newGateway().effect(), inbox.Config{Name: "test"}
		spoil(&e, &cfg)
		_, err := inbox.NewEffect(inbox.Pgx(inboxtest.Pool(t, testenv.PostgresURL(t), 1)), cfg, e)
		assert.ErrorContains(t, err, field)
	}
}

func TestEffectCallsOnlyForWhatIsDue(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	e := g.effect()
	e.GiveUp = nil
	c, _ := startEffect(t, db, inbox.Config{SkipStale: true}, e)
	db.Exec(`INSERT INTO postern.inbox_cutoff (consumer, deleted_until) VALUES ('test', '2020-01-01Z'); SELECT postern.inbox_summarize()`)

	g.script("dead", fail(core.Permanent(errPoison)))
	conflict := message("v2", "a")
	conflict.Body = []byte("other")
	for _, m := range []inbox.Message{message("dead", "k"), message("behind", "k"), version("v2", 2)} {
		handle(t, c, m)
	}
	db.WaitStatus("v2", "PROCESSED")
	assert.Equal(t, inbox.Conflict, handle(t, c, conflict))
	assert.Equal(t, inbox.Dead, handle(t, c, message("forgotten", "f", "time", "2019-01-01T00:00:00Z")))
	assert.Equal(t, inbox.Dead, handle(t, c, inbox.Message{Body: []byte("no id")}))
	handle(t, c, version("v1", 1))
	db.WaitStatus("v1", "STALE")
	db.WaitStatus("dead", "DEAD")

	db.Exec(`WITH o AS (INSERT INTO postern.operation (action, actor, reason) VALUES ('pause', 'test', 'test') RETURNING id)
		INSERT INTO postern.inbox_pause SELECT 'test', id, '', 'acme' FROM o`)
	handle(t, c, message("paused", "p", "tenantid", "acme"))
	handle(t, c, message("last", ""))
	db.WaitStatus("last", "PROCESSED")
	assert.ElementsMatch(t, []string{"dead", "v2", "last"}, g.called())

	db.Exec(`DELETE FROM postern.inbox_pause`)
	db.Operate("retry", "dead")
	db.WaitStatus("behind", "PROCESSED")
	db.WaitStatus("paused", "PROCESSED")
}

func TestSuccessIsNeverGivenUp(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	c, _ := startEffect(t, db, inbox.Config{Retry: attempts(2)}, g.effect())
	g.set("a", errPoison)
	g.set("b", errPoison)
	g.script("b", fail(nil), fail(core.Permanent(errPoison)))
	for _, id := range []string{"a", "b", "c"} {
		handle(t, c, message(id, id))
	}
	db.WaitStatus("a", "DEAD")
	db.WaitStatus("b", "DEAD")
	assert.Len(t, g.keysOf("a"), 2, "quick tries of Record make no call")

	// Nor is that lost by a discard.
	g.mend("a")
	g.script("a", fail(core.Permanent(errPoison)))
	db.Operate("discard", "a")
	db.Exec(`SELECT postern.inbox_restore('test', 'shop', 'a')`)
	db.WaitStatus("a", "DEAD")
	db.Operate("retry", "a")
	db.WaitStatus("a", "PROCESSED")
	assert.Equal(t, []string{"c paid", "a paid"}, db.Effects())
}

func TestFailingGiveUpIsRetriedWithoutACall(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	c, stop := startEffect(t, db, inbox.Config{Retry: attempts(1)}, g.effect())
	g.script("a", fail(core.Permanent(errDeclined)))
	g.set("a", errPoison)
	handle(t, c, message("a", "k"))
	handle(t, c, message("b", "k"))
	db.WaitCount(1, `postern.inbox_parked WHERE status = 'FAILED' AND last_error_message = 'poison' AND attempt_count > 2`)
	g.set("a", core.Permanent(errPoison))
	db.WaitStatus("a", "DEAD")
	stop()

	g.mend("a")
	db.Operate("retry", "a")
	startEffect(t, db, inbox.Config{}, g.effect())
	db.WaitStatus("b", "PROCESSED")
	assert.Equal(t, []string{"a", "b"}, g.called())
	assert.Equal(t, []string{"a refused", "b paid"}, db.Effects())
	assert.Equal(t, []string{"declined"}, db.Strings(`SELECT last_error FROM postern.inbox_event WHERE status = 'GIVEN_UP'`))
}

func TestSuccessOutranksAnotherInstancesGivingUp(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	first, openFirst := gate(t)
	second, openSecond := gate(t)
	g.script("in time", first, fail(core.Permanent(errDeclined)))
	g.script("too late", second, fail(core.Permanent(errDeclined)))
	e := g.effect()
	c, _ := startEffect(t, db, inbox.Config{}, e)
	handle(t, c, message("in time", "a"))
	handle(t, c, message("too late", "b"))
	g.await(t, "in time", 1)
	g.await(t, "too late", 1)
	// As if that instance were frozen, and could not renew them.
	db.Exec(`UPDATE postern.inbox_parked SET claim = 1, next_attempt_at = now()`)
	startEffect(t, db, inbox.Config{}, e)
	db.WaitCount(2, `postern.inbox_event WHERE calls ? 'given_up'`)

	openFirst()
	db.WaitStatus("in time", "PROCESSED")
	assert.Equal(t, 1, db.Count(`postern.inbox_parked WHERE next_attempt_at > now() + interval '30 s'`), "GiveUp waits for the first call's deadline")
	db.Operate("retry", "too late")
	db.WaitStatus("too late", "GIVEN_UP")
	openSecond()
	db.WaitCount(1, `postern.inbox_event WHERE status = 'GIVEN_UP' AND last_error LIKE 'a call succeeded after%'`)
	assert.Equal(t, []string{"in time paid", "too late unknown"}, db.Effects())
}

func TestCallInFlightIsLeftAlone(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	step, open := gate(t)
	g.script("v2", fail(errPoison), step)
	c, _ := startEffect(t, db, inbox.Config{SkipStale: true, Retry: attempts(0)}, g.effect())
	handle(t, c, version("v2", 2))
	g.await(t, "v2", 2)
	until := db.Strings(`SELECT next_attempt_at::text FROM postern.inbox_parked`)[0]
	handle(t, c, version("v1", 1))

	assert.Equal(t, []string{"false"}, db.Strings(`SELECT postern.inbox_retry(id)::text FROM postern.inbox_parked WHERE event_id = 'v2'`))
	_, err := db.Pool.Exec(t.Context(), `SELECT postern.inbox_discard(id) FROM postern.inbox_parked WHERE event_id = 'v2'`)
	require.ErrorContains(t, err, "is calling for the message")
	db.WaitCount(1, `postern.inbox_parked WHERE event_id = 'v2' AND next_attempt_at > $1::text::timestamptz`, until)
	open()
	db.WaitStatus("v1", "STALE")
	assert.Equal(t, []string{"v2", "v2"}, g.called())
}

func TestAbandonedCallsSuccessCounts(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	step, open := gate(t)
	g.script("a", step)
	c, _ := startEffect(t, db, inbox.Config{Timeout: 500 * time.Millisecond}, g.effect())
	handle(t, c, message("a", "a"))
	db.WaitCount(1, `postern.inbox_parked WHERE last_error_code = 'handler_timeout'`)
	open()
	db.WaitStatus("a", "PROCESSED")
	assert.Equal(t, []string{"a paid"}, db.Effects())
}

func TestStopRecordsWhatEndsAndGivesBackTheRest(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	step, open := gate(t)
	g.script("ends", step)
	g.script("hangs", untilCancelled)
	c, stop := startEffect(t, db, inbox.Config{StopTimeout: time.Second, Retry: attempts(1)}, g.effect())
	handle(t, c, message("ends", "a"))
	handle(t, c, message("next", "a"))
	handle(t, c, message("hangs", "b"))
	g.await(t, "ends", 1)
	g.await(t, "hangs", 1)
	time.AfterFunc(100*time.Millisecond, open)
	stop()
	assert.Equal(t, []string{"ends paid"}, db.Effects())
	assert.Equal(t, []string{"hangs FAILED 0", "next HELD 0"}, db.Strings(`SELECT concat_ws(' ', event_id, status, attempt_count)
		FROM postern.inbox_parked WHERE claim IS NULL AND next_attempt_at <= now() ORDER BY 1`))
}

func TestUnavailableLaneIsProbedAndHoldsNoOther(t *testing.T) {
	t.Parallel()
	const n = 300
	db, g := inboxtest.New(t), newGateway()
	var up atomic.Bool
	var refused atomic.Int32
	e := g.effect()
	e.Limit.Concurrency, e.Call = 8, func(ctx context.Context, key string, e core.Event) (string, error) {
		if e.Tenant == "down" && !up.Load() {
			refused.Add(1)
			return "", core.Unavailable(errGatewayDown)
		}
		return g.call(ctx, key, e)
	}
	var messages []inbox.Message
	for i := range n {
		messages = append(messages, message("d"+strconv.Itoa(i), "", "tenantid", "down"), message("u"+strconv.Itoa(i), "", "tenantid", "up"))
	}
	startEffect(t, db, inbox.Config{Retry: attempts(1)}, e, listOf(messages...))
	db.WaitCount(n, "effect")
	db.WaitCount(1, `postern.inbox_instance WHERE convert_from(report, 'UTF8') LIKE '%the gateway is down%'`)
	assert.Less(t, refused.Load(), int32(n/4))
	up.Store(true)
	testenv.Eventually(t, "the lane to recover", func() bool {
		db.Exec(`SELECT postern.inbox_retry(id) FROM (SELECT id FROM postern.inbox_parked WHERE status = 'FAILED' FOR UPDATE SKIP LOCKED) p`)
		return db.Count(`postern.inbox_event WHERE status = 'PROCESSED' AND attempt_count = 1`) == 2*n
	})
}

// gauge is the most that were in flight at once.
type gauge struct{ now, most int }

func (g *gauge) add(n int) { g.now += n; g.most = max(g.most, g.now) }

func TestInstancesShareABacklogUnderOneLimit(t *testing.T) {
	t.Parallel()
	const instances, keys, each, rate = 3, 30, 6, 100
	db := inboxtest.New(t)
	var (
		mu     sync.Mutex
		gauges = map[string]*gauge{}
		order  = map[string][]string{}
		by     = map[int]int{}
		began  []time.Time
	)
	count := func(e core.Event, n int) {
		for _, name := range []string{"all", "tenant " + e.Tenant, "key " + e.Key} {
			if gauges[name] == nil {
				gauges[name] = &gauge{}
			}
			gauges[name].add(n)
		}
	}
	var c *inbox.Consumer
	for instance := range instances {
		e := newGateway().effect()
		e.Limit, e.LaneLimit = core.Limit{Concurrency: 5, Rate: rate}, core.Limit{Concurrency: 3}
		e.Call = func(ctx context.Context, _ string, e core.Event) (string, error) {
			mu.Lock()
			count(e, 1)
			by[instance]++
			order[e.Key], began = append(order[e.Key], e.ID), append(began, time.Now())
			mu.Unlock()
			testenv.Sleep(ctx, 15*time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			count(e, -1)
			return "paid", nil
		}
		c, _ = inboxtest.StartEffect(t, inbox.Pgx(inboxtest.Pool(t, db.URL, 2)), inbox.Config{}, e)
	}
	db.WaitCount(instances, "postern.inbox_instance")
	start, want := time.Now(), map[string][]string{}
	for i := range keys * each {
		key, id := strconv.Itoa(i%keys), strconv.Itoa(i)
		want[key] = append(want[key], id)
		handle(t, c, message(id, key, "tenantid", strconv.Itoa(i%keys%5/4)))
	}
	db.WaitCount(keys*each, "effect")

	mu.Lock()
	defer mu.Unlock()
	assert.Equal(t, want, order)
	assert.Len(t, by, instances)
	for name, g := range gauges {
		assert.LessOrEqual(t, g.most, map[byte]int{'a': 5, 't': 3, 'k': 1}[name[0]], name)
	}
	for i, at := range began {
		require.LessOrEqual(t, float64(i), rate/10+rate*at.Sub(start).Seconds())
	}
}

func TestCallsHoldNoConnection(t *testing.T) {
	t.Parallel()
	url := inboxtest.New(t).URL
	for _, driver := range []struct{ name, driver, url string }{
		{"pq", "postgres", url}, {"pgbouncer", "pgx", testenv.ViaPgBouncer(t, url)},
	} {
		const n = 40
		pool := testenv.Open(t, driver.driver, driver.url)
		pool.SetMaxOpenConns(1)
		var messages []inbox.Message
		for i := range n {
			messages = append(messages, message(strconv.Itoa(i), strconv.Itoa(i)))
		}
		step, open := gate(t)
		var calls atomic.Int32
		write := func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, inboxtest.EffectSQL, driver.name)
			return err
		}
		_, stop := inboxtest.StartEffect(t, inbox.SQL(pool), inbox.Config{Name: driver.name}, inbox.Effect[*sql.Tx, error]{
			Call: func(ctx context.Context, _ string, e core.Event) (error, error) { // The result is a nil interface.
				if calls.Add(1) == n {
					open()
				}
				if e.ID == "0" {
					return nil, core.Permanent(errDeclined)
				}
				return nil, step(ctx)
			},
			Record: func(ctx context.Context, tx *sql.Tx, _ core.Event, _ error) error { return write(ctx, tx) },
			GiveUp: func(ctx context.Context, tx *sql.Tx, _ core.Event, _ error) error { return write(ctx, tx) },
			Limit:  core.Limit{Concurrency: n, Rate: 1000},
		}, listOf(messages...))
		testenv.Eventually(t, "every effect", func() bool {
			return testenv.Value[int](t, url, `SELECT count(*) FROM effect WHERE label = '`+driver.name+`'`) == n
		})
		stop()
	}
}

func TestEffectTakesALocalRoute(t *testing.T) {
	t.Parallel()
	s, g := newService(t), newGateway()
	// With a Decode of its own, what a relay stores has yet to be named.
	cfg := inbox.Config{Decode: func(m inbox.Message) (core.Event, error) { return inbox.Decode(m) }} //nolint:gocritic // It must be another function.
	_, stop := startEffect(t, s.DB, cfg, g.effect())
	s.WaitCount(1, "postern.inbox_consumer")
	s.relay()
	s.put("a1", "a2")
	s.WaitCount(2, "effect")
	stop()
	s.put("a3", "a4")
	s.waitPublished()
	startEffect(t, s.DB, cfg, g.effect())
	s.put("a5")
	s.waitHandled()
	assert.Equal(t, []string{"a1", "a2", "a3", "a4", "a5"}, g.called())
	assert.Len(t, s.Effects(), 5)
}

func TestResultWaitsThroughADatabaseOutage(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	network, url := proxy.ForURL(t, db.URL)
	step, open := gate(t)
	g.script("a", step)
	c, _ := inboxtest.StartEffect(t, inbox.Pgx(inboxtest.Pool(t, url, 2)), inbox.Config{Retry: attempts(1)}, g.effect())
	handle(t, c, message("a", "a"))
	g.await(t, "a", 1)
	network.Cut()
	open()
	testenv.Eventually(t, "the outage to show", func() bool { return c.Ready() != nil })
	network.Restore()
	db.WaitStatus("a", "PROCESSED")
	assert.Equal(t, []string{"a"}, g.called())
	assert.Equal(t, []string{"a paid"}, db.Effects())
}
