package inbox_test

import (
	"context"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

var effectKills = flag.Int("effect-kills", 3, "how often TestEffectSurvivesRandomKills kills")

// chargeUntilKilled is sent a range of charges, none of which was ever acknowledged. It kills
// itself at a step. Every third charge is declined.
func chargeUntilKilled(ctx context.Context, args []string) error {
	url, gatewayURL, fatal := args[0], args[1], args[2]
	from, _ := strconv.Atoi(args[3])
	to, _ := strconv.Atoi(args[4])
	reach := func(step string) {
		if step == fatal {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
	}
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	outbox, err := core.NewWriter(core.WriterConfig{Source: "payments", Routes: []core.Route{{Name: "orders"}}})
	if err != nil {
		return err
	}
	finish := func(ctx context.Context, tx pgx.Tx, e core.Event, step, what string) error {
		_, err := tx.Exec(ctx, inboxtest.EffectSQL, e.ID+" "+what)
		err = errors.Join(err, outbox.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "Settled"}))
		reach(step)
		return err
	}
	cfg := inbox.Config{Name: args[5], Timeout: 5 * time.Second, Hooks: inbox.Hooks{
		Settled: func(_ inbox.Handling, o inbox.Outcome, code string) { reach(strings.TrimSpace(string(o) + " " + code)) },
	}}
	consumer, err := inbox.NewEffect(inbox.Pgx(pool), cfg, billing{
		Call: func(ctx context.Context, key string, e core.Event) (string, error) {
			reach("claimed")
			request, err := http.NewRequestWithContext(ctx, http.MethodPost, gatewayURL+"/"+e.ID+"/"+key, nil)
			if err != nil {
				return "", err
			}
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return "", core.Unavailable(err)
			}
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			if reach("answered"); response.StatusCode == http.StatusPaymentRequired {
				return "", core.Permanent(errDeclined)
			}
			return string(body), err
		},
		Record: func(ctx context.Context, tx pgx.Tx, e core.Event, result string) error {
			return finish(ctx, tx, e, "in Record", result)
		},
		GiveUp: func(ctx context.Context, tx pgx.Tx, e core.Event, _ error) error {
			return finish(ctx, tx, e, "in GiveUp", "declined")
		},
	})
	if err != nil {
		return err
	}
	var messages []inbox.Message
	for i := from; i < to; i++ {
		messages = append(messages, message(strconv.Itoa(i), strconv.Itoa(i%20)))
	}
	return consumer.Run(ctx, listOf(messages...))
}

// till is a gateway that charges once for each key, and the database of its callers.
type till struct {
	*inboxtest.DB
	t   *testing.T
	url string

	mu    sync.Mutex
	keys  map[string]map[string]bool
	calls map[string]int
}

func newTill(t *testing.T) *till {
	g := &till{DB: inboxtest.New(t), t: t, keys: map[string]map[string]bool{}, calls: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, key, _ := strings.Cut(r.URL.Path[1:], "/")
		g.mu.Lock()
		if g.calls[id]++; g.keys[id] == nil {
			g.keys[id] = map[string]bool{}
		}
		g.keys[id][key] = true
		g.mu.Unlock()
		testenv.Sleep(r.Context(), 5*time.Millisecond)
		if n, _ := strconv.Atoi(id); n%3 == 0 {
			w.WriteHeader(http.StatusPaymentRequired)
		}
		_, _ = io.WriteString(w, "paid")
	}))
	t.Cleanup(server.Close)
	g.url = server.URL
	return g
}

func (g *till) start(name, fatal string, from, to int) *testenv.Child {
	return testenv.StartChild(g.t, "charger", g.URL, g.url, fatal, strconv.Itoa(from), strconv.Itoa(to), name)
}

// hurry stands in for the waits that follow a crash.
func (g *till) hurry() {
	for _, id := range g.Strings(`SELECT id::text FROM postern.inbox_parked WHERE status IN ('FAILED', 'DEAD') AND (next_attempt_at <= now()) IS NOT TRUE`) {
		g.Exec(`SELECT postern.inbox_retry($1::text::bigint)`, id)
	}
}

func (g *till) audit(n int) {
	testenv.Eventually(g.t, "every charge to end", func() bool {
		// A killed instance's last claim may have committed after the others were made to run out.
		g.Exec(`UPDATE postern.inbox_parked SET next_attempt_at = now() WHERE id IN (
			SELECT id FROM postern.inbox_parked WHERE claim IS NOT NULL AND next_attempt_at < now() + interval '13 s' FOR UPDATE SKIP LOCKED)`)
		g.hurry()
		return g.Count("postern.inbox_event WHERE processed_at IS NOT NULL") == n
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	var want []string
	for i := range n {
		id, what := strconv.Itoa(i), "paid"
		if i%3 == 0 {
			what = "declined"
		}
		want = append(want, id+" "+what)
		assert.Len(g.t, g.keys[id], 1, "keys of charge %s", id)
	}
	assert.ElementsMatch(g.t, want, g.Effects())
	assert.Equal(g.t, n, g.Count("postern.outbox"), "follow-ups")
	assert.Zero(g.t, g.Count(`postern.inbox_event WHERE attempt_count <> 1`), "a crash uses no attempt")
}

func TestEffectSurvivesAKillAtEveryStep(t *testing.T) {
	t.Parallel()
	// A step's index is its charge, so every third is declined.
	steps := []struct {
		name  string
		calls int
	}{
		{"answered", 2}, {"held", 1}, {"claimed", 1},
		{"failed permanent", 1}, {"answered", 2}, {"in Record", 2},
		{"in GiveUp", 1}, {"processed", 1}, {"claimed", 1},
		{"given_up", 1},
	}
	g := newTill(t)
	var doomed []*testenv.Child
	for i, step := range steps {
		doomed = append(doomed, g.start(strconv.Itoa(i), step.name, i, i+1))
	}
	for i, child := range doomed {
		require.Equal(t, -1, child.Wait(), steps[i].name)
	}
	expireClaims(g.DB)
	for i := range steps {
		g.start(strconv.Itoa(i), "", i, i+1)
	}
	g.audit(len(steps))
	g.mu.Lock()
	defer g.mu.Unlock()
	for i, step := range steps {
		assert.Equal(t, step.calls, g.calls[strconv.Itoa(i)], step.name)
	}
}

func TestEffectSurvivesRandomKills(t *testing.T) {
	t.Parallel()
	const each = 60
	g, random, sent := newTill(t), rand.New(rand.NewPCG(1, 6)), 0
	g.start("test", "", 0, 0)
	for range *effectKills {
		before := sent
		sent += each
		child := g.start("test", "", max(0, before-each), sent)
		g.WaitCount(sent, "postern.inbox_event")
		time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
		child.Kill()
		expireClaims(g.DB) // Those of the living instance too.
		g.hurry()
	}
	g.audit(sent)
}

func TestMessageThatKeepsCrashingIsDead(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	resume := pause(db)
	c, _ := startEffect(t, db, inbox.Config{}, g.effect())
	handle(t, c, message("a", "a"))
	db.Exec(`UPDATE postern.inbox_parked SET claim = 1; UPDATE postern.inbox_event SET calls = '{"lost": 4}'`)
	resume()
	db.WaitCount(1, `postern.inbox_parked WHERE status = 'DEAD' AND last_error_code = 'crash'`)
	assert.Empty(t, g.called())
}
