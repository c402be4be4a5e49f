package main

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// shop is a database that format 1 has set up, with a role for each kind of access.
type shop struct {
	roles
	t        *testing.T
	operator string
	access   map[string]string // by role
}

func newShop(t *testing.T) *shop {
	s := &shop{roles: roles{Owner: testenv.Database(t)}, t: t, access: map[string]string{}}
	s.exec(`ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
		CREATE TABLE fault (id text, kind text);
		CREATE TABLE effect (n bigint GENERATED ALWAYS AS IDENTITY, place text, id text, payload bytea);
		GRANT INSERT ON effect TO PUBLIC`)
	format1.cli(t, s.Owner, "migrate")
	for access, url := range map[string]*string{
		"writer": &s.Writer, "relay": &s.Relay, "consumer,writer": &s.Consumer, "operator,reader": &s.operator,
	} {
		var role string
		role, *url = testenv.Role(t, s.Owner, "shop")
		s.access[role] = access
	}
	s.grant(format1)
	return s
}

func (s *shop) grant(r release) {
	for role, access := range s.access {
		s.exec(r.cli(s.t, s.Owner, "migrate", "grants", access, role))
	}
}

func (s *shop) exec(sql string) {
	s.t.Helper()
	testenv.Exec(s.t, s.Owner, sql)
}

// fail makes the destination and the handlers answer these ids with a kind of failure.
func (s *shop) fail(kind string, ids ...string) {
	testenv.Exec(s.t, s.Owner, `INSERT INTO fault SELECT unnest($1::text[]), $2::text`, ids, kind)
}

// repair runs a release's CLI as the operator.
func (s *shop) repair(r release, command string) {
	s.t.Helper()
	r.cli(s.t, s.operator, append(strings.Fields(command), "--reason", "a test")...)
}

// await waits until a query's only value is want.
func (s *shop) await(want, query string) {
	s.t.Helper()
	var got string
	defer func() { require.Equal(s.t, want, got) }()
	testenv.Eventually(s.t, query, func() bool {
		got = testenv.Value[string](s.t, s.Owner, `SELECT coalesce((`+query+`)::text, '')`)
		return got == want
	})
}

// awaitEffects waits until a route or consumer has had exactly these effects. They
// are grouped by key, which is an id's first letter, and otherwise in their order.
func (s *shop) awaitEffects(place, want string) {
	s.t.Helper()
	s.await(want, fmt.Sprintf(`SELECT string_agg(left(id, 4), ' ' ORDER BY left(id, 1), n) FROM effect WHERE place = '%s'`, place))
}

// awaitOutbox waits until a route's events that are not published are these.
func (s *shop) awaitOutbox(route, want string) {
	s.t.Helper()
	s.await(want, fmt.Sprintf(`SELECT string_agg(id || '=' || status, ' ' ORDER BY id) FROM postern.outbox_event
		WHERE route = '%s' AND status <> 'PUBLISHED'`, route))
}

// event's aggregate is its id's first letter, and its version the rest.
func event(id string) core.Event {
	version, _ := strconv.ParseInt(id[1:], 10, 64)
	return core.Event{
		ID: id, Source: "bank", Type: "Changed", Tenant: "acme", AggregateType: "ORDER", AggregateID: id[:1], AggregateVersion: version,
		CorrelationID: "chain", Payload: []byte("payload of " + id),
	}
}

func put(route string, ids ...string) request {
	r := request{Route: route}
	for _, id := range ids {
		r.Enqueue = append(r.Enqueue, event(id))
	}
	return r
}

func serve(routes ...string) request { return request{Serve: new(append([]string{}, routes...))} }

// sentAt is the time of every message, so that a repeat has its first delivery's.
var sentAt = time.Now()

func message(id string) inbox.Message {
	e := event(id)
	e.OccurredAt = sentAt
	m := inbox.Message{Key: e.AggregateID, Body: e.Payload}
	for name, value := range e.Attributes {
		m.Headers = append(m.Headers, inbox.Header{Name: "ce_" + name, Value: value})
	}
	return m
}

func deliver(consumer string, ids ...string) request {
	messages := []inbox.Message{}
	for _, id := range ids {
		messages = append(messages, message(id))
	}
	return request{Consumer: consumer, Handle: &messages}
}

func command(key, body string) request {
	return request{Command: &struct{ Key, Body string }{key, body}}
}
