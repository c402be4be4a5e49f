package ops

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/text"
)

// inboxNameBytes is the longest tenant or aggregate id that the inbox stores whole.
const inboxNameBytes = 255

func subjectArgs(f Filter) bounded.Args {
	scopes := make([]string, len(f.Scopes))
	for i, pattern := range f.Scopes {
		scopes[i] = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`, `*`, `%`).Replace(pattern)
	}
	return bounded.Args{
		"tenant": f.Tenant, "tenant_digest": text.Indexable(f.Tenant, inboxNameBytes), "no_tenant": f.NoTenant,
		"aggregate": f.AggregateID, "aggregate_digest": text.Indexable(f.AggregateID, inboxNameBytes),
		"type": f.AggregateType, "no_type": f.NoAggregateType, "scopes": scopes,
	}
}

// spellings lists the ways in which an application's own pool may have stored an
// argument: as it is, as a digest, or as UTF-8 taken for the database's encoding.
func spellings(arg string) string {
	return fmt.Sprintf(`ARRAY(SELECT unnest(ARRAY[s, CASE WHEN pg_encoding_max_length(pg_char_to_encoding(getdatabaseencoding())) = 1
		THEN convert_from(convert_to(s, 'UTF8'), getdatabaseencoding()) END]) FROM unnest(ARRAY[@%[1]s::text, @%[1]s_digest::text]) s)`, arg)
}

// ofSubject is true of a row with this tenant, aggregate id and aggregate type. A
// null type is not known, and passes for any; an event without one has the empty one.
func ofSubject(tenant, aggregate, aggregateType string) string {
	return fmt.Sprintf(`(@tenant = '' OR %[1]s = ANY(%[4]s)) AND (NOT @no_tenant::boolean OR %[1]s IS NULL)
		AND (@aggregate = '' OR %[2]s = ANY(%[5]s))
		AND (@type = '' AND NOT @no_type::boolean OR coalesce(%[3]s, @type) = @type)`,
		tenant, aggregate, aggregateType, spellings("tenant"), spellings("aggregate"))
}

// The inbox knows an aggregate's type only from a stored message's header. One that
// is not plain may be encoded, so it does not count.
const storedTypeSQL = `(SELECT min(h ->> 1) FROM jsonb_array_elements(p.envelope -> 'headers') h
	WHERE lower(h ->> 0) COLLATE "C" ~ '^(ce[_-]|cloudevents[_:])aggregatetype$' AND (h ->> 1) COLLATE "C" ~ '^[A-Za-z0-9_./:-]+$')`

// A message that reused an id is about what the first was, unless it says otherwise.
const (
	conflictTenantSQL    = `coalesce(p.tenant_id, (SELECT e.tenant_id FROM @schema@.inbox_event e WHERE ` + sameMessageSQL + `))`
	conflictAggregateSQL = `coalesce(p.aggregate_id, (SELECT e.aggregate_id FROM @schema@.inbox_event e WHERE ` + sameMessageSQL + `))`
)

// These select the subject's rows of the outbox as o, of inbox_event as e, and of
// the tables of stored messages as p.
var (
	subjectOutboxSQL   = ofSubject("o.tenant_id", "o.aggregate_id", "coalesce(o.aggregate_type, '')")
	subjectInboxSQL    = ofSubject("e.tenant_id", "e.aggregate_id", "NULL::text")
	subjectMessageSQL  = ofSubject("p.tenant_id", "p.aggregate_id", storedTypeSQL)
	subjectConflictSQL = ofSubject(conflictTenantSQL, conflictAggregateSQL, storedTypeSQL)
	subjectRecordSQL   = `@aggregate = '' AND (r.owner_tenant = ANY(` + spellings("tenant") + `) OR coalesce(r.owner_tenant, '') = ''
		AND (r.tenant_id = ANY(` + spellings("tenant") + `) OR r.tenant_id LIKE ANY(@scopes::text[])))`

	subjectsSQL = `
		SELECT o.tenant_id AS tenant, coalesce(o.aggregate_type, '') AS type FROM @schema@.outbox o WHERE ` + subjectOutboxSQL + `
		UNION ALL SELECT e.tenant_id, NULL FROM @schema@.inbox_event e WHERE ` + subjectInboxSQL + `
		UNION ALL SELECT p.tenant_id, ` + storedTypeSQL + ` FROM @schema@.inbox_discarded p WHERE ` + subjectMessageSQL + `
		UNION ALL SELECT ` + conflictTenantSQL + `, ` + storedTypeSQL + ` FROM @schema@.inbox_conflict p WHERE ` + subjectConflictSQL + `
		UNION ALL SELECT r.owner_tenant, NULL FROM @schema@.idempotency_record r WHERE ` + subjectRecordSQL
)

// subject is one of the aggregates that share an id.
type subject struct {
	Tenant string
	// Type is nil if only the inbox knows the aggregate.
	Type *string
}

// String returns the flags that name it.
func (s subject) String() string {
	flags := "--no-tenant"
	if s.Tenant != "" {
		flags = fmt.Sprintf("--tenant %q", s.Tenant)
	}
	switch {
	case s.Type == nil:
		return flags
	case *s.Type == "":
		return flags + " --no-aggregate-type"
	}
	return fmt.Sprintf("%s --aggregate-type %q", flags, *s.Type)
}

// requireOneSubject refuses a filter that names several subjects, or none. A
// mistyped subject must not pass for an erased one.
func requireOneSubject(tx *bounded.Tx, f Filter) error {
	const most = 50
	query := fmt.Sprintf(`SELECT tenant, unnest(coalesce(array_agg(DISTINCT type) FILTER (WHERE type IS NOT NULL), '{NULL}')) AS type
		FROM (SELECT coalesce(nullif(@tenant, ''), tenant, '') AS tenant, type FROM (%s) s) s GROUP BY tenant ORDER BY 1, 2`, subjectsSQL)
	if f.AggregateID == "" {
		query = `SELECT @tenant::text AS tenant WHERE EXISTS (` + subjectsSQL + `)`
	}
	subjects, err := bounded.Structs[subject](tx, query, subjectArgs(f))
	switch {
	case err != nil || len(subjects) == 1:
		return err
	case len(subjects) == 0:
		return errorf(ErrNotFound, "nothing is stored about %q: check the spelling with `postern list`, unless retention has removed it all",
			cmp.Or(f.AggregateID, f.Tenant))
	}
	var list []string
	for _, s := range subjects[:min(len(subjects), most)] {
		list = append(list, s.String())
	}
	if len(subjects) > most {
		list = append(list, fmt.Sprintf("and %d more", len(subjects)-most))
	}
	return errorf(ErrRefused, "%d subjects have the id %q; name one of them: %s", len(subjects), f.AggregateID, strings.Join(list, "; "))
}

// requireKnownScopes refuses to erase a tenant while idempotent responses that
// may be its own would remain.
func requireKnownScopes(tx *bounded.Tx, f Filter) error {
	if len(f.Scopes) > 0 {
		return nil
	}
	doubtful, _, err := unownedScopes(tx, f)
	if err == nil && len(doubtful) > 0 {
		return errorf(ErrRefused, "idempotent responses would remain whose tenant is not recorded, under the scopes %s; "+
			"say which are this tenant's with --scope, where * stands for any text, or with --scope %q that none is", quoted(doubtful), f.Tenant)
	}
	return err
}

// scopeNotes names the responses that an erasure leaves without knowing whose they are.
func scopeNotes(tx *bounded.Tx, f Filter) ([]string, error) {
	doubtful, presumed, err := unownedScopes(tx, f)
	if left := slices.Concat(doubtful, presumed); err == nil && len(left) > 0 {
		return []string{fmt.Sprintf("Responses stay under the scopes %s, as another tenant's. If any is this one's, name it with --scope.", quoted(left))}, nil
	}
	return nil, err
}

// unownedScopes returns the scopes of the responses that have no owner, and that
// erasing a tenant would leave. The application made the scopes up: the presumed
// ones seem to be names of tenants, and the doubtful ones may be anything.
func unownedScopes(tx *bounded.Tx, f Filter) (doubtful, presumed []string, err error) {
	if f.AggregateID != "" {
		return nil, nil, nil
	}
	type scope struct {
		Name string
		// Free means that it was given as a scope, and not as a tenant.
		Free, Mine, Remains bool
	}
	scopes, err := bounded.Structs[scope](tx, `
		SELECT r.tenant_id AS name, bool_or(r.response_status IS NOT NULL OR r.owner_tenant = '') IS TRUE AS free,
		       r.tenant_id = ANY(`+spellings("tenant")+`) IS TRUE AS mine,
		       bool_or(`+hasResponseSQL+`) IS TRUE AND NOT r.tenant_id LIKE ANY(@scopes::text[]) AS remains
		FROM @schema@.idempotency_record r WHERE coalesce(r.owner_tenant, '') = '' GROUP BY r.tenant_id ORDER BY 1`, subjectArgs(f))
	if err != nil {
		return nil, nil, err
	}
	mentions := regexp.MustCompile(`(?i)(^|[^\pL\pN])` + regexp.QuoteMeta(f.Tenant) + `($|[^\pL\pN])`)
	var opaque []string
	for _, s := range scopes {
		switch {
		case s.Mine || !s.Remains:
		case mentions.MatchString(s.Name):
			doubtful = append(doubtful, s.Name)
		case s.Name == "" || s.Free:
			opaque = append(opaque, s.Name)
		}
	}
	if len(opaque) > 0 {
		// A scope that is the name of another tenant is that tenant's.
		opaque, err = bounded.Values[string](tx, `SELECT unnest(@names::text[]) COLLATE "C"
			EXCEPT SELECT tenant_id FROM @schema@.outbox EXCEPT SELECT tenant_id FROM @schema@.inbox_event ORDER BY 1`, bounded.Args{"names": opaque})
	}
	if slices.ContainsFunc(scopes, func(s scope) bool { return s.Mine && s.Free }) && !slices.Contains(opaque, "") {
		return doubtful, opaque, err
	}
	return slices.Concat(doubtful, opaque), nil, err
}

// sameMessageSQL is true of two inbox rows, e and p, about the same message.
const sameMessageSQL = `(p.event_id, p.consumer, p.source_service) = (e.event_id, e.consumer, e.source_service)`
