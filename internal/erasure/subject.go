// Package erasure says which rows are about a tenant or an aggregate, in the
// outbox's tables and the inbox's alike.
package erasure

import (
	"fmt"
	"strings"

	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/text"
)

// Subject is the tenant or the aggregate to erase. The fields are those of ops.Filter.
type Subject struct {
	Tenant, AggregateID, AggregateType string
	NoTenant, NoAggregateType          bool
	Scopes                             []string
}

// inboxNameBytes is the longest tenant or aggregate id that the inbox stores whole.
const inboxNameBytes = 255

// Args returns the arguments of a statement that uses [Spellings] or [Matches], and
// "scopes", as patterns for LIKE.
func (s Subject) Args() bounded.Args {
	scopes := make([]string, len(s.Scopes))
	for i, pattern := range s.Scopes {
		scopes[i] = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`, `*`, `%`).Replace(pattern)
	}
	return bounded.Args{
		"tenant": s.Tenant, "tenant_digest": text.Indexable(s.Tenant, inboxNameBytes), "no_tenant": s.NoTenant,
		"aggregate": s.AggregateID, "aggregate_digest": text.Indexable(s.AggregateID, inboxNameBytes),
		"type": s.AggregateType, "no_type": s.NoAggregateType, "scopes": scopes,
	}
}

// Spellings lists the ways in which an application's own pool may have stored an
// argument: as it is, as a digest, or as UTF-8 taken for the database's encoding.
func Spellings(arg string) string {
	return fmt.Sprintf(`ARRAY(SELECT unnest(ARRAY[s, CASE WHEN pg_encoding_max_length(pg_char_to_encoding(getdatabaseencoding())) = 1
		THEN convert_from(convert_to(s, 'UTF8'), getdatabaseencoding()) END]) FROM unnest(ARRAY[@%[1]s::text, @%[1]s_digest::text]) s)`, arg)
}

// Matches is true of a row with this tenant, aggregate id and aggregate type. A
// null type is not known, and passes for any; an event without one has the empty one.
func Matches(tenant, aggregate, aggregateType string) string {
	return fmt.Sprintf(`(@tenant = '' OR %[1]s = ANY(%[4]s)) AND (NOT @no_tenant::boolean OR %[1]s IS NULL)
		AND (@aggregate = '' OR %[2]s = ANY(%[5]s))
		AND (@type = '' AND NOT @no_type::boolean OR coalesce(%[3]s, @type) = @type)`,
		tenant, aggregate, aggregateType, Spellings("tenant"), Spellings("aggregate"))
}

// Candidate is one of the aggregates that share an id.
type Candidate struct {
	Tenant string
	// Type is nil if it is not known.
	Type *string
}

// Candidates returns the distinct rows of a query for the tenant and type of the
// subject's rows. A whole tenant has one at most.
func (s Subject) Candidates(tx *bounded.Tx, query string) ([]Candidate, error) {
	if s.AggregateID == "" {
		return bounded.Structs[Candidate](tx, `SELECT @tenant::text AS tenant WHERE EXISTS (`+query+`)`, s.Args())
	}
	return bounded.Structs[Candidate](tx, `SELECT DISTINCT coalesce(nullif(@tenant, ''), tenant, '') AS tenant, type FROM (`+query+`) s (tenant, type)`, s.Args())
}
