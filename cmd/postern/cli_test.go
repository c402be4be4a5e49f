package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"unicode"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

// shell runs the program with an environment and an input of its own.
type shell struct {
	t     *testing.T
	env   map[string]string
	input string
}

func shellOn(t *testing.T, databaseURL string) *shell {
	return &shell{t: t, env: map[string]string{"POSTERN_DATABASE_URL": databaseURL}}
}

// screen is output that can be read while the program runs.
type screen struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *screen) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(data)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *shell) call(ctx context.Context, stdout, stderr *screen, args ...string) int {
	a := &app{stdin: strings.NewReader(s.input), stdout: stdout, stderr: stderr, getenv: func(name string) string { return s.env[name] }}
	return a.run(ctx, args)
}

// exits requires an exit status, and returns all that was printed.
func (s *shell) exits(status int, args ...string) string {
	s.t.Helper()
	var out screen
	got := s.call(s.t.Context(), &out, &out, args...)
	s.t.Logf("$ postern %s\n%s", strings.Join(args, " "), &out)
	require.Equal(s.t, status, got)
	return out.String()
}

func (s *shell) ok(line string) string {
	s.t.Helper()
	return s.exits(0, strings.Fields(line)...)
}

// start runs a command until the returned function is called, which returns its output.
func (s *shell) start(args ...string) (out *screen, stop func()) {
	out = &screen{}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan int, 1)
	go func() { done <- s.call(ctx, out, out, args...) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.Zero(s.t, <-done)
		s.t.Log(out)
	})
	s.t.Cleanup(stop)
	return out, stop
}

func TestAnIncidentFromStatusToRepair(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	sh := shellOn(t, r.URL)
	sh.env["POSTERN_ACTOR"] = "on-call"
	assert.Contains(t, sh.ok("status"), "No routes yet")
	r.Fail(opstest.ErrRefused, "a1", "b1")
	r.Put("quotes", "a1", "a2", "b1", "c1")
	r.Serve("quotes")
	r.WaitCounts("quotes", ops.Counts{Dead: 2, Held: 1})

	assert.Regexp(t, `quotes +blocked +0 +- +0 +2 +1 +0`, sh.ok("status --backlog"))
	assert.Contains(t, sh.exits(1, "reconcile"), "postern retry --route quotes --status DEAD")
	assert.Contains(t, sh.ok("trace a2"), "blocked by a1")
	assert.Contains(t, sh.ok("list --status Dead,HELD --since 90m --limit 2"), "--after")
	assert.NotContains(t, sh.ok("show a1"), "payload of")
	assert.Contains(t, sh.ok("show --id a1 --payload"), "payload of a1")

	r.Fail(nil, "a1")
	assert.Contains(t, sh.ok("retry --id a1 --reason fixed"), "retry: 1 event. Recorded as operation 1.")
	r.WaitStatus("a2", "PUBLISHED")
	assert.Regexp(t, `(?s)1 event. Nothing has changed.*b1 +quotes +DEAD`, sh.ok("discard --status dead --dry-run"))
	for _, sh.input = range []string{"", "\n", "no\n"} {
		assert.Contains(t, sh.exits(1, "discard", "--status", "dead", "--reason", "junk"), "--yes")
	}
	assert.Equal(t, "DEAD", r.Status("b1"))
	sh.input = "Y\r\n"
	assert.Regexp(t, `(?s)1 event selected.*b1 +quotes +DEAD +Changed +acme +QUOTE/b +0\n.*Go on`, sh.ok("discard --status dead --reason junk"))
	assert.Equal(t, "DISCARDED", r.Status("b1"), "the command waits for the relay")
	assert.Contains(t, sh.ok("reconcile"), "0 findings")

	sh.ok("pause --route quotes --reason maintenance")
	assert.Contains(t, sh.ok("replay --aggregate a --rate 100 --reason audit --yes"), "is paused")
	sh.ok("resume --route quotes --reason done")
	r.WaitCounts("quotes", ops.Counts{})
	assert.Contains(t, sh.ok("erase --aggregate a --reason request --yes"), "erase: 2 events.")
	assert.Regexp(t, `discard .* on-call +1 +junk`, sh.ok("operations"))
	assert.Contains(t, sh.ok("retention --outbox 30d"), "Deleted 0 outbox events")
	assert.Contains(t, sh.ok("retention --outbox 1ms"), "Deleted 3 outbox events")
}

func TestIDOnSeveralRoutesAsks(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Enqueue(r.Routes("mail", "quotes"), opstest.Event("a1"))
	r.Serve("mail", "quotes")
	r.WaitStatus("a1", "PUBLISHED")
	sh := shellOn(t, r.URL)
	assert.Regexp(t, `(?s)2 events selected.*"mail", "quotes".*Go on\?`, sh.exits(1, "replay", "--id", "a1", "--reason", "lost"))
	assert.Contains(t, sh.ok("replay --id a1 --route mail --reason lost"), "replay: 1 event. Recorded as operation 1.")
}

func TestStoredTextCannotControlATerminal(t *testing.T) {
	t.Parallel()
	const evil = "x\x1b[2J\u009b31m\u202e\r\n\t\a\x7fx"
	r := opstest.New(t)
	r.Fail(&core.Failure{Kind: core.KindPermanent, Code: evil, Err: errors.New(evil)}, evil)
	r.Inbox.Exec(`SELECT postern.enqueue($1, $1, $1, convert_to($1, 'UTF8') || '\xff9b', id => $1, tenant_id => $1,
		aggregate_id => $1, headers => jsonb_build_object($1::text, $1::text))`, evil)
	r.Inbox.Exec(`UPDATE postern.outbox SET source = $1`, evil) // as format 1 allowed
	stop := r.Serve(evil)
	r.WaitCounts(evil, ops.Counts{Dead: 1})
	stop()

	sh := shellOn(t, r.URL)
	for _, args := range [][]string{
		{"status", "--backlog"}, {"list"}, {"show", evil, "--payload"}, {"trace", evil}, {"reconcile"},
		{"retry", "--tenant", evil, "--reason", evil, "--yes"}, {"operations"}, {"list", "--route", "other"},
	} {
		for _, format := range []string{"--json=false", "--json"} {
			var stdout, stderr screen
			sh.call(t.Context(), &stdout, &stderr, append(args, format)...)
			all := stdout.String() + stderr.String()
			assert.Contains(t, all, "[2J", args)
			assert.False(t, strings.ContainsFunc(all, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) || r == unicode.ReplacementChar }), "%q", all)
			if format == "--json" && stdout.String() != "" {
				assert.True(t, json.Valid([]byte(stdout.String())), args)
			}
		}
	}
	var listing ops.Listing
	require.NoError(t, json.Unmarshal([]byte(sh.ok("list --json")), &listing))
	assert.Equal(t, evil, listing.Events[0].ID, "JSON keeps the text")
}

func TestMistakesExitWithTwoAndFailuresWithOne(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("quotes", "a1")
	for _, tt := range []struct {
		status     int
		line, want string
	}{
		{2, "stats", "status"},
		{2, "inbox", "forget"},
		{2, "inbox nonsense", "unknown command"},
		{2, "status extra", "unknown command"},
		{2, "status --nonsense", "unknown flag"},
		{2, "show", "event id"},
		{2, "trace", "give one of"},
		{2, "list --status stuck", "PENDING"},
		{2, "list --since 03/04/2026", "ambiguous"},
		{2, "list --route quotes --route other", "one value"},
		{2, "discard --tenant= --route quotes --reason x --yes", "empty"},
		{2, "discard --reason x --yes", "select some events"},
		{2, "retry --id a1", "--reason"},
		{2, "pause --reason x", "route or a consumer"},
		{2, "retention --outbox 30", "not a duration"},
		{2, "retention --inbox 0", "would keep nothing"},
		{2, "retention --workflow 0.0000001s --yes", "would keep nothing"},
		{2, "retention --outbox -1h", "not a duration"},
		{2, "migrate grants admin app", "writer"},
		{2, "reconcile --missing-events absent.sql", "absent.sql"},
		{2, "status --database-url postgres://me:hunter2%zz@127.0.0.1/db", "cannot be read"},
		{2, "status postgres://me:hunter2@127.0.0.1/db", "unknown command"},
		{2, "trace a1 --also other=${UNSET}", "UNSET"},
		{1, "list --route other", `"quotes"`},
		{1, "inbox list --consumer other", "no consumer"},
		{1, "show other", `"a1"`},
		{1, "retry --id other --reason x", `"a1"`},
		{1, "retry --id a1 --reason x", "is PENDING"},
		{1, "route retire quotes --reason x", "--discard"},
		{1, "operations continue 9", "no operation 9"},
		{1, "operations abandon 9 --reason why", "no operation 9"},
		{1, "status --schema absent", "postern migrate --schema 'absent'"},
		{1, "relay --schema absent --route a=http://127.0.0.1:1", "postern migrate"},
	} {
		out := shellOn(t, r.URL).exits(tt.status, strings.Fields(tt.line)...)
		assert.Contains(t, out, tt.want)
		assert.NotContains(t, out, "hunter2")
	}
	assert.Contains(t, shellOn(t, "").exits(2, "status"), "POSTERN_DATABASE_URL")
	assert.NotContains(t, shellOn(t, "postgres://me:hunter2@127.0.0.1/db").ok("status --help"), "hunter2")
}

func TestEveryCommandWorksInAnySchemaThroughAPooler(t *testing.T) {
	t.Parallel()
	direct := testenv.Database(t)
	sh := shellOn(t, testenv.ViaPgBouncer(t, direct))
	const schema = `A "b" @c $1 $$ 'd' \`
	sh.env["POSTERN_SCHEMA"] = schema
	assert.Contains(t, sh.ok("migrate"), "Applied 001_outbox.sql")
	assert.JSONEq(t, `{"applied": []}`, sh.ok("migrate --json"))
	testenv.Exec(t, direct, `SELECT `+pgx.Identifier{schema}.Sanitize()+`.enqueue('old', 't', 'E', '', id => 'e' || g, aggregate_id => 'a') FROM generate_series(1, 2) g`)
	query := filepath.Join(t.TempDir(), "rows.sql")
	require.NoError(t, os.WriteFile(query, []byte("\ufeffSELECT $$b$$ AS aggregate_id, now() AS changed_at;\r\n"), 0o600))
	assert.Contains(t, sh.exits(1, "reconcile", "--missing-events", query), "missing_events:rows: rows of")
	for _, line := range []string{
		"status", "list --status pending,publishing,dead,discarded", "inbox list", "workflow list", "show e1", "trace --aggregate a",
		"route rename old new --reason x", "route retire new --discard --yes --reason x", "erase --aggregate a --yes --reason x", "retention",
	} {
		sh.ok(line)
	}
	assert.Contains(t, sh.ok("retention --outbox 1ms"), "Deleted 1 outbox")
}

func TestPrintedSQLAndGrantsAreEnough(t *testing.T) {
	t.Parallel()
	roles := map[string]string{}
	for _, access := range []string{"relay", "consumer", "reader", "reader,operator"} {
		roles[access] = testenv.Name("cli")
		testenv.Exec(t, testenv.PostgresURL(t), "CREATE ROLE "+roles[access]+" LOGIN PASSWORD 'test'")
		t.Cleanup(func() { testenv.Exec(t, testenv.PostgresURL(t), "DROP ROLE "+roles[access]) })
	}
	owner, offline := testenv.Database(t), shellOn(t, "")
	var script screen
	require.Zero(t, offline.call(t.Context(), &script, &script, "migrate", "sql"))
	// psql sends each statement alone, which a concurrent index build needs.
	apart := regexp.MustCompile(`(?m)^[A-Z ]+ INDEX CONCURRENTLY [^;]*;$`).ReplaceAllString(script.String(), "\x00$0\x00")
	for part := range strings.SplitSeq(apart, "\x00") {
		testenv.Exec(t, owner, part)
	}
	assert.NotContains(t, shellOn(t, owner).ok("migrate"), "Applied")
	dir := t.TempDir()
	offline.ok("migrate sql --after 1 --dir " + dir)
	assert.FileExists(t, filepath.Join(dir, "002_enqueue.sql"))
	assert.NoFileExists(t, filepath.Join(dir, "001_outbox.sql"))

	as := map[string]string{}
	for access, role := range roles {
		testenv.Exec(t, owner, offline.ok("migrate grants "+access+" "+role))
		u, err := url.Parse(owner)
		require.NoError(t, err)
		u.User = url.UserPassword(role, "test")
		as[access] = u.String()
	}
	r := opstest.At(t, owner)
	r.Fail(opstest.ErrRefused, "a1", "b1", "c1")
	r.Put("q", "a1", "b1", "c1", "d1")
	r.Command("other", "command", "order-1", "")
	relay, err := core.NewRelay(as["relay"], core.RelayConfig{Routes: r.Routes("q"), Logger: testenv.Logger(t), Retention: core.Retention{Disabled: true}})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, relay.Run(ctx)) })
	defer running.Wait()
	defer stop()
	r.WaitCounts("q", ops.Counts{Dead: 3})
	c, stopConsumer := r.Consume(inbox.Config{Retention: core.Retention{Disabled: true}})
	r.Receive(c, "a1", "b1", "d1", "e1")
	stopConsumer()

	reader, operator := shellOn(t, as["reader"]), shellOn(t, as["reader,operator"])
	for _, line := range []string{"status", "list", "inbox list", "workflow list", "show a1 --payload", "trace a1", "operations", "retry --id a1 --dry-run"} {
		reader.ok(line)
	}
	assert.NotContains(t, reader.exits(1, "reconcile"), "permission denied")
	assert.Contains(t, reader.exits(1, "retry", "--id", "a1", "--reason", "x"), "permission denied")
	assert.NotContains(t, operator.exits(1, "reconcile"), "permission denied")
	change := func(lines ...string) {
		for _, line := range lines {
			operator.ok(line + " --reason x --yes")
		}
	}
	change("retry --id a1", "discard --id b1", "replay --id d1", "pause --route q", "resume --route q", "inbox retry --id a1", "inbox discard --id b1",
		"inbox forget --consumer test --id d1", "pause --consumer test", "resume --consumer test", "erase --aggregate b")
	stop()
	running.Wait()
	change("route rename other q", "route retire q --discard")
	operator.ok("retention --outbox 1h --inbox 1h --workflow 1h --idempotency")

	// The roles of a relay and of a consumer can run their own retention.
	r.Inbox.Exec(`INSERT INTO postern.idempotency_record (expires_at, tenant_id, idempotency_key, command_type, request_hash, status) VALUES (now(), '', '', '', '', '')`)
	inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, as["consumer"], 2)), inbox.Config{Retention: core.Retention{Inbox: 1000}},
		func(context.Context, pgx.Tx, core.Event) error { return nil })
	testenv.Eventually(t, "the consumer's retention", func() bool {
		return r.Inbox.Count("postern.inbox_event WHERE event_id = 'e1'")+r.Inbox.Count("postern.idempotency_record") == 0
	})
	out, _ := shellOn(t, as["relay"]).start("relay", "--route", "q=http://127.0.0.1:1", "--retain-outbox", "1ms", "--retain-workflow", "1ms")
	r.Put("none", "highest")
	testenv.Eventually(t, "the relay's retention", func() bool { return r.Inbox.Count("postern.outbox")+r.Inbox.Count("postern.workflow_record") == 1 })
	assert.NotContains(t, fmt.Sprint(out), "permission denied")
}
