package ops

import (
	"context"

	"github.com/postern/postern/internal/pg/bounded"
)

// Erase removes what is stored about an aggregate or a tenant: the payloads,
// headers and error messages of its events, commands and inbox messages, and for a
// whole tenant its idempotent responses. Ids, keys and times stay, so
// deduplication still works. An erased event cannot be replayed or retried.
//
// The filter sets AggregateID, with whatever tells it from others of that id, or
// Tenant, with Scopes if need be. Erase fails with [ErrRefused], and says why, if
// that is ambiguous, or while any such event is undelivered or unprocessed.
func (c *Client) Erase(ctx context.Context, ch Change) (Result, error) {
	f, rest := ch.Filter, ch.Filter
	rest.Tenant, rest.AggregateID, rest.AggregateType = "", "", ""
	aggregate := f.AggregateID != "" && len(f.Scopes) == 0
	tenant := f.AggregateID == "" && f.Tenant != "" && f.AggregateType == "" && !f.NoAggregateType
	if !rest.empty() || rest.Kind != "" && rest.Kind != Outbox || !aggregate && !tenant {
		return Result{}, wrap(erase.name, errorf(ErrInvalid, "select an aggregate by its id, or a whole tenant and its scopes, and nothing else"))
	}
	return c.change(ctx, &erase, ch)
}

var erase = repair{
	name: "erase", statuses: map[Kind][]string{Outbox: {published, discarded}},
	skip: replay.skip, notes: scopeNotes, verify: requireErased,
	check: func(tx *bounded.Tx, f Filter) (others int64, err error) {
		if err := requireErasable(tx, f); err != nil {
			return 0, err
		}
		for _, r := range remnants {
			var n int64
			if err := tx.Row(`SELECT count(*) FROM `+r.table+` WHERE `+r.where, subjectArgs(f)).Scan(&n); err != nil {
				return 0, err
			}
			others += n
		}
		return others, nil
	},
	apply: func(tx *bounded.Tx, _ int64, _ *job, batch []Event) (int64, error) {
		positions, err := withCopies(tx, positionsOf(batch))
		if err != nil {
			return 0, err
		}
		args := bounded.Args{"positions": positions, "erased": erasedType}
		// With the rows locked, the next statement sees every replay that got in first.
		if _, err := tx.Exec(`SELECT FROM @schema@.outbox WHERE position = ANY(@positions::bigint[]) ORDER BY position FOR UPDATE`, args); err != nil {
			return 0, err
		}
		changed, err := tx.Exec(`UPDATE @schema@.outbox o SET payload = '', headers = NULL, tracestate = NULL, content_type = @erased
			WHERE position = ANY(@positions::bigint[])
			  AND NOT EXISTS (SELECT FROM @schema@.outbox_request q WHERE q.position = o.position AND q.action = 'replay')
			  AND NOT EXISTS (SELECT FROM @schema@.outbox_parked p WHERE p.position = o.position)`, args)
		if err != nil {
			return 0, err
		} else if changed < int64(len(positions)) {
			return 0, errorf(ErrRefused, "an event was replayed or removed meanwhile")
		}
		_, err = tx.Exec(`UPDATE @schema@.outbox_outcome SET last_error_message = NULL
			WHERE position = ANY(@positions::bigint[]) AND last_error_message IS NOT NULL`, args)
		return int64(len(batch)), err
	},
	finish: func(tx *bounded.Tx, f Filter) (changed int64, err error) {
		for _, r := range remnants {
			statement := `UPDATE ` + r.table + ` SET ` + r.set
			if r.set == "" {
				statement = `DELETE FROM ` + r.table
			}
			n, err := tx.Exec(statement+` WHERE `+r.where, subjectArgs(f))
			if err != nil {
				return 0, err
			}
			changed += n
		}
		// This comes second, so that it sees a message that a retry took back first.
		if err := requireErasable(tx, f); err != nil {
			return 0, err
		}
		return changed, tx.ExecAll(nil, forgetOutagesSQL, forgetFindingsSQL)
	},
}

const hasResponseSQL = `(r.response <> '' OR r.response_headers IS NOT NULL)`

var erasedSQL = `o.content_type = '` + erasedType + `' AND ` + subjectOutboxSQL

// remnants are the other rows that hold a subject's data. Those with nothing to
// set are deleted.
var remnants = []struct{ table, set, where string }{
	// Format 1 left the trace state and the error of an event that it erased.
	{`@schema@.outbox o`, `tracestate = NULL`, `o.tracestate IS NOT NULL AND ` + erasedSQL},
	{`@schema@.outbox_outcome d`, `last_error_message = NULL`, `d.last_error_message IS NOT NULL AND d.position IN (
		SELECT o.position FROM @schema@.outbox o WHERE ` + erasedSQL + `)`},
	{`@schema@.inbox_event e`, `last_error = NULL`, `e.last_error IS NOT NULL AND e.processed_at IS NOT NULL AND ` + subjectInboxSQL},
	{`@schema@.inbox_discarded p`, ``, subjectMessageSQL},
	{`@schema@.inbox_conflict p`, `payload = NULL, envelope = '{}'`, `p.envelope <> '{}' AND ` + subjectConflictSQL},
	{`@schema@.idempotency_record r`, `response = '', response_headers = NULL`, hasResponseSQL + ` AND ` + subjectRecordSQL},
}

// The reason for an outage is an error about nobody in particular, and findings
// quote it. What is still so is written again, by the next checkpoint and check.
const (
	forgetOutagesSQL  = `UPDATE @schema@.outbox_checkpoint SET outage = 'erased' WHERE outage <> 'erased'`
	forgetFindingsSQL = `UPDATE @schema@.reconcile_check SET findings = (
		SELECT jsonb_agg(f || jsonb_build_object('summary', 'an erasure has removed the details', 'next_step', 'Run postern reconcile again.'))
		FROM jsonb_array_elements(findings) f) WHERE findings <> '[]'`
)

// withCopies adds to some events their copies on other routes, from which a
// Reshape may have taken the tenant or the aggregate.
func withCopies(tx *bounded.Tx, positions []int64) ([]int64, error) {
	type copied struct {
		Position          int64
		ID, Route, Status string
	}
	copies, err := bounded.Structs[copied](tx, `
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
	for _, c := range copies {
		if c.Status != published && c.Status != discarded {
			return nil, undelivered(c.ID, c.Route, c.Status)
		}
		positions = append(positions, c.Position)
	}
	return positions, err
}

func requireErasable(tx *bounded.Tx, f Filter) error {
	for _, require := range []func(*bounded.Tx, Filter) error{requireKnownScopes, requireOneSubject, requireDelivered} {
		if err := require(tx, f); err != nil {
			return err
		}
	}
	return nil
}

// requireErased reports the events that an erasure left, because they came after
// its count or were being replayed as it passed them.
func requireErased(tx *bounded.Tx, f Filter) error {
	args := subjectArgs(f)
	args["erased"] = erasedType
	left, err := bounded.Values[string](tx, `SELECT o.id FROM @schema@.outbox o WHERE o.content_type <> @erased AND `+subjectOutboxSQL+` LIMIT 1`, args)
	if len(left) > 0 {
		return errorf(ErrRefused, "the rest is erased, but event %q, and maybe others, came or was replayed after the count; erase again", left[0])
	}
	return err
}

// requireDelivered refuses a subject that has an event whose payload is still needed.
func requireDelivered(tx *bounded.Tx, f Filter) error {
	f.Statuses = append([]string{pending, publishing}, parkedStatuses...)
	events, err := find(tx, f, walk{limit: 1, ascending: true})
	if err == nil && len(events) == 0 {
		events, err = bounded.Structs[Event](tx, `SELECT 'inbox' AS kind, event_id AS id, consumer, status
			FROM @schema@.inbox_parked p WHERE `+subjectMessageSQL+` LIMIT 1`, subjectArgs(f))
	}
	if err != nil {
		return err
	}
	for _, e := range events {
		return undelivered(e.ID, e.Owner(), e.Status)
	}
	waiting, err := bounded.Values[string](tx, `
		SELECT o.id FROM @schema@.outbox_request q
		CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox o WHERE o.position = q.position OFFSET 0) o
		WHERE q.action = 'replay' AND `+subjectOutboxSQL+` LIMIT 1`, subjectArgs(f))
	if len(waiting) > 0 {
		return errorf(ErrRefused, "event %q is undelivered: it awaits a replay", waiting[0])
	}
	return err
}

func undelivered(id, owner, status string) error {
	return errorf(ErrRefused, "event %q of %q is undelivered (%s); let it be delivered, or discard it, first", id, owner, status)
}
