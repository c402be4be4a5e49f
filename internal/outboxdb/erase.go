package outboxdb

import (
	"errors"

	"github.com/postern/postern/internal/erasure"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/story"
)

// erasedType is the content type of an event whose payload has been erased.
const erasedType = "application/vnd.postern.erased"

// These are true of a row o of the log that is about the subject, and of one that is also erased.
// An aggregate is named a second time, in the form that its index can answer.
var (
	subjectSQL = erasure.Matches("o.tenant_id", "o.aggregate_id", "coalesce(o.aggregate_type, '')") + `
		AND (@aggregate = '' OR o.position = ANY(ARRAY(
			SELECT a.position FROM unnest(` + erasure.Spellings("aggregate") + `) spelling, @schema@.outbox_by_aggregate(spelling) a)))`
	erasedSQL = `o.content_type = '` + erasedType + `' AND ` + subjectSQL
)

// Remnants are what format 1 left of an event that it erased: its trace state and its errors.
var Remnants = erasure.Remnants{
	{Table: `@schema@.outbox o`, Set: `tracestate = NULL`, Where: `o.tracestate IS NOT NULL AND ` + erasedSQL},
	{Table: `@schema@.outbox_outcome d`, Set: `last_error_message = NULL`, Where: `d.last_error_message IS NOT NULL AND d.position IN (
		SELECT o.position FROM @schema@.outbox o WHERE ` + erasedSQL + `)`},
	{Table: `@schema@.outbox_history h`, Set: eraseStepsSQL, Where: story.HasMessageSQL("h.steps") + ` AND h.position IN (
		SELECT o.position FROM @schema@.outbox o WHERE ` + erasedSQL + `)`},
}

const eraseStepsSQL = `steps = @schema@.history_erase(steps)`

// Subjects returns those in the log that s may mean.
func Subjects(tx *bounded.Tx, s erasure.Subject) ([]erasure.Candidate, error) {
	return s.Candidates(tx, `SELECT o.tenant_id, coalesce(o.aggregate_type, '') FROM @schema@.outbox o WHERE `+subjectSQL)
}

// ExceptTenants returns, in order, the names that no event has as its tenant.
func ExceptTenants(tx *bounded.Tx, names []string) ([]string, error) {
	return bounded.Values[string](tx, `SELECT unnest(@names::text[]) COLLATE "C" EXCEPT SELECT tenant_id FROM @schema@.outbox ORDER BY 1`,
		bounded.Args{"names": names})
}

// FirstUnerased returns the id of one of the subject's events that is not erased, or "".
func FirstUnerased(tx *bounded.Tx, s erasure.Subject) (string, error) {
	return bounded.Value[string](tx, `SELECT coalesce((
		SELECT o.id FROM @schema@.outbox o WHERE o.content_type <> '`+erasedType+`' AND `+subjectSQL+` LIMIT 1), '')`, s.Args())
}

// FirstReplay returns the id of one of the subject's events that awaits a replay, or "".
func FirstReplay(tx *bounded.Tx, s erasure.Subject) (string, error) {
	return bounded.Value[string](tx, `SELECT coalesce((
		SELECT o.id FROM @schema@.outbox_request q
		CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox o WHERE o.position = q.position OFFSET 0) o
		WHERE q.action = 'replay' AND `+subjectSQL+` LIMIT 1), '')`, s.Args())
}

// ReshapedCopies returns the position, id, route and status of some events' copies on
// other routes, from which a Reshape has taken the tenant or the aggregate.
func ReshapedCopies(tx *bounded.Tx, positions []int64) ([]Event, error) {
	return bounded.Structs[Event](tx, `
		SELECT e.position, e.id, e.route, e.status FROM (
			SELECT DISTINCT c.position FROM @schema@.outbox o
			CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox c
				WHERE c.route = ANY(ARRAY(SELECT route FROM @schema@.outbox_route)) AND c.id = o.id OFFSET 0) c
			WHERE o.position = ANY(@positions::bigint[]) AND c.position <> ALL(@positions::bigint[]) AND c.content_type <> @erased
			  AND (c.source, c.occurred_at) = (o.source, o.occurred_at)
			  AND (c.tenant_id IS NULL OR c.tenant_id = o.tenant_id) AND (c.aggregate_id IS NULL OR c.aggregate_id = o.aggregate_id)
			  AND (c.aggregate_type IS NULL OR c.aggregate_type = o.aggregate_type)
			  AND (c.tenant_id, c.aggregate_type, c.aggregate_id) IS DISTINCT FROM (o.tenant_id, o.aggregate_type, o.aggregate_id)) c
		CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox_event e WHERE e.position = c.position OFFSET 0) e`,
		bounded.Args{"positions": positions, "erased": erasedType})
}

// ErrMovedOn means that an event was replayed or removed before it could be erased.
var ErrMovedOn = errors.New("an event was replayed or removed meanwhile")

// Erase removes the bodies and errors of settled events, or returns [ErrMovedOn].
func Erase(tx *bounded.Tx, positions []int64) error {
	args := bounded.Args{"positions": positions, "erased": erasedType}
	// With the rows locked, the next statement sees every replay that got in first.
	if _, err := tx.Exec(`SELECT FROM @schema@.outbox WHERE position = ANY(@positions::bigint[]) ORDER BY position FOR UPDATE`, args); err != nil {
		return err
	}
	changed, err := tx.Exec(`UPDATE @schema@.outbox o SET payload = '', headers = NULL, tracestate = NULL, content_type = @erased
		WHERE position = ANY(@positions::bigint[])
		  AND NOT EXISTS (SELECT FROM @schema@.outbox_request q WHERE q.position = o.position AND q.action = 'replay')
		  AND (NOT EXISTS (SELECT FROM @schema@.outbox_parked p WHERE p.position = o.position) OR `+cancelledSQL+`)`, args)
	if err != nil {
		return err
	} else if changed < int64(len(positions)) {
		return ErrMovedOn
	}
	return tx.ExecAll(args,
		`UPDATE @schema@.outbox_outcome SET last_error_message = NULL WHERE position = ANY(@positions::bigint[]) AND last_error_message IS NOT NULL`,
		`UPDATE @schema@.outbox_history SET `+eraseStepsSQL+` WHERE position = ANY(@positions::bigint[]) AND `+story.HasMessageSQL("steps"))
}

// EraseOutages removes the reasons for outages, and the findings, which quote them.
// Such an error is about nobody in particular. What is still so is written again, by
// the next checkpoint, report and check.
func EraseOutages(tx *bounded.Tx) error {
	return tx.ExecAll(nil,
		`UPDATE @schema@.outbox_checkpoint SET outage = 'erased' WHERE outage <> 'erased'`,
		`UPDATE @schema@.outbox_report SET lanes = NULL WHERE lanes IS NOT NULL`,
		`UPDATE @schema@.reconcile_check SET findings = (
			SELECT jsonb_agg(f || jsonb_build_object('summary', 'an erasure has removed the details', 'next_step', 'Run postern reconcile again.'))
			FROM jsonb_array_elements(findings) f) WHERE findings <> '[]'`)
}
