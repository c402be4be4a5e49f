package inboxdb

import (
	"github.com/postern/postern/internal/erasure"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/story"
	"github.com/postern/postern/internal/wire"
)

// The inbox knows an aggregate's type only from a stored message's header. One that
// is not plain may be encoded, so it does not count.
var storedTypeSQL = `(SELECT min(h ->> 1) FROM jsonb_array_elements(p.envelope -> 'headers') h
	WHERE lower(h ->> 0) COLLATE "C" ~ '` + wire.HeaderPattern(wire.AggregateType) + `' AND (h ->> 1) COLLATE "C" ~ '^[A-Za-z0-9_./:-]+$')`

// A message that reused an id is about what the first was, unless it says otherwise.
const (
	conflictTenantSQL    = `coalesce(p.tenant_id, (SELECT e.tenant_id FROM @schema@.inbox_event e WHERE ` + sameMessageSQL + `))`
	conflictAggregateSQL = `coalesce(p.aggregate_id, (SELECT e.aggregate_id FROM @schema@.inbox_event e WHERE ` + sameMessageSQL + `))`
)

// These select the subject's rows of inbox_event as e, of the tables of stored
// messages as p, and of idempotency_record as r.
var (
	subjectInboxSQL    = erasure.Matches("e.tenant_id", "e.aggregate_id", "NULL::text")
	subjectMessageSQL  = erasure.Matches("p.tenant_id", "p.aggregate_id", storedTypeSQL)
	subjectConflictSQL = erasure.Matches(conflictTenantSQL, conflictAggregateSQL, storedTypeSQL)
	subjectRecordSQL   = `@aggregate = '' AND (r.owner_tenant = ANY(` + erasure.Spellings("tenant") + `) OR coalesce(r.owner_tenant, '') = ''
		AND (r.tenant_id = ANY(` + erasure.Spellings("tenant") + `) OR r.tenant_id LIKE ANY(@scopes::text[])))`
)

const hasResponseSQL = `(r.response <> '' OR r.response_headers IS NOT NULL)`

// Remnants are what the inbox keeps of finished messages, and the idempotent responses.
var Remnants = erasure.Remnants{
	{Table: `@schema@.inbox_event e`, Set: `last_error = NULL, history = @schema@.history_erase(history), calls = calls #- '{given_up,message}'`,
		Where: `(e.last_error IS NOT NULL OR ` + story.HasMessageSQL("e.history") + `) AND e.processed_at IS NOT NULL AND ` + subjectInboxSQL},
	{Table: `@schema@.inbox_discarded p`, Where: subjectMessageSQL},
	{Table: `@schema@.inbox_conflict p`, Set: `payload = NULL, envelope = '{}'`, Where: `p.envelope <> '{}' AND ` + subjectConflictSQL},
	{Table: `@schema@.idempotency_record r`, Set: `response = '', response_headers = NULL`, Where: hasResponseSQL + ` AND ` + subjectRecordSQL},
}

// Subjects returns those in the inbox and the idempotency records that s may mean.
func Subjects(tx *bounded.Tx, s erasure.Subject) ([]erasure.Candidate, error) {
	return s.Candidates(tx, `
		SELECT e.tenant_id, NULL FROM @schema@.inbox_event e WHERE `+subjectInboxSQL+`
		UNION ALL SELECT p.tenant_id, `+storedTypeSQL+` FROM @schema@.inbox_discarded p WHERE `+subjectMessageSQL+`
		UNION ALL SELECT `+conflictTenantSQL+`, `+storedTypeSQL+` FROM @schema@.inbox_conflict p WHERE `+subjectConflictSQL+`
		UNION ALL SELECT r.owner_tenant, NULL FROM @schema@.idempotency_record r WHERE `+subjectRecordSQL)
}

// Unfinished is a parked message about a subject.
type Unfinished struct{ ID, Consumer, Status string }

// FirstUnfinished returns one, or nil.
func FirstUnfinished(tx *bounded.Tx, s erasure.Subject) (*Unfinished, error) {
	list, err := bounded.Structs[Unfinished](tx,
		`SELECT event_id AS id, consumer, status FROM @schema@.inbox_parked p WHERE `+subjectMessageSQL+` LIMIT 1`, s.Args())
	if len(list) == 0 {
		return nil, err
	}
	return &list[0], nil
}

// Scope is that of some idempotency records which name no tenant as their owner.
type Scope struct {
	Name string
	// Free means that it was given as a scope, and not as a tenant. Mine means that it is
	// the subject's tenant, and Remains that it has responses which the subject's Scopes miss.
	Free, Mine, Remains bool
}

// UnownedScopes returns them all, by name.
func UnownedScopes(tx *bounded.Tx, s erasure.Subject) ([]Scope, error) {
	return bounded.Structs[Scope](tx, `
		SELECT r.tenant_id AS name, bool_or(r.response_status IS NOT NULL OR r.owner_tenant = '') IS TRUE AS free,
		       r.tenant_id = ANY(`+erasure.Spellings("tenant")+`) IS TRUE AS mine,
		       bool_or(`+hasResponseSQL+`) IS TRUE AND NOT r.tenant_id LIKE ANY(@scopes::text[]) AS remains
		FROM @schema@.idempotency_record r WHERE coalesce(r.owner_tenant, '') = '' GROUP BY r.tenant_id ORDER BY 1`, s.Args())
}

// ExceptTenants returns, in order, the names that no message has as its tenant.
func ExceptTenants(tx *bounded.Tx, names []string) ([]string, error) {
	return bounded.Values[string](tx, `SELECT unnest(@names::text[]) COLLATE "C" EXCEPT SELECT tenant_id FROM @schema@.inbox_event ORDER BY 1`,
		bounded.Args{"names": names})
}
