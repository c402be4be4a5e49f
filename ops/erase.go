package ops

import (
	"cmp"
	"context"

	"github.com/postern/postern/internal/opsdb"
)

// Erase removes the stored payloads and headers of an aggregate or a tenant:
// those of its outbox events and commands, of inbox messages that reused an id,
// and for a whole tenant its stored idempotent responses. Ids, keys and times
// stay, so deduplication still works. An erased event cannot be replayed.
//
// The filter sets AggregateID, Tenant or both, and may add AggregateType. While
// any such event is undelivered or unprocessed, Erase fails with [ErrRefused].
func (c *Client) Erase(ctx context.Context, ch Change) (Result, error) {
	rest := ch.Filter
	rest.Tenant, rest.AggregateID, rest.AggregateType = "", "", ""
	if !rest.empty() || rest.Kind != "" && rest.Kind != Outbox ||
		ch.Filter.AggregateID == "" && (ch.Filter.Tenant == "" || ch.Filter.AggregateType != "") {
		return Result{}, wrap(erase.name, errorf(ErrInvalid, "select an aggregate by its id, or a whole tenant, and nothing else"))
	}
	return c.change(ctx, &erase, ch)
}

const (
	ofSubjectSQL = `(@tenant = '' OR tenant_id = @tenant) AND (@aggregate = '' OR aggregate_id = @aggregate)`
	conflictsSQL = `envelope <> '{}' AND ` + ofSubjectSQL
	responsesSQL = `@aggregate = '' AND tenant_id = @tenant AND (response <> '' OR response_headers IS NOT NULL)`
)

func subjectArgs(f Filter) opsdb.Args {
	return opsdb.Args{"tenant": f.Tenant, "aggregate": f.AggregateID, "type": f.AggregateType}
}

var erase = repair{
	name: "erase", statuses: map[Kind][]string{Outbox: {published, discarded}},
	skip: replay.skip,
	check: func(tx *opsdb.Tx, f Filter) (others int64, err error) {
		if err := requireDelivered(tx, f); err != nil {
			return 0, err
		}
		err = tx.Row(`SELECT (SELECT count(*) FROM @schema@.inbox_conflict WHERE `+conflictsSQL+`) +
			(SELECT count(*) FROM @schema@.idempotency_record WHERE `+responsesSQL+`)`, subjectArgs(f)).Scan(&others)
		if err != nil || others > 0 {
			return others, err
		}
		// A mistyped subject must not pass for an erased one.
		for _, f := range []Filter{f, {Kind: Inbox, Tenant: f.Tenant, AggregateID: f.AggregateID}} {
			if events, err := find(tx, f, walk{limit: 1}); err != nil || len(events) > 0 {
				return 0, err
			}
		}
		return 0, errorf(ErrNotFound, "nothing is stored about %q: check the spelling with `postern list`, unless retention has removed it all",
			cmp.Or(f.AggregateID, f.Tenant))
	},
	apply: func(tx *opsdb.Tx, _ int64, _ *job, batch []Event) (int64, error) {
		args := opsdb.Args{"positions": positionsOf(batch), "erased": erasedType}
		// With the rows locked, the next statement sees every replay that got in first.
		if _, err := tx.Exec(`SELECT FROM @schema@.outbox WHERE position = ANY(@positions::bigint[]) ORDER BY position FOR UPDATE`, args); err != nil {
			return 0, err
		}
		changed, err := tx.Exec(`UPDATE @schema@.outbox o SET payload = '', headers = NULL, content_type = @erased
			WHERE position = ANY(@positions::bigint[])
			  AND NOT EXISTS (SELECT FROM @schema@.outbox_request q WHERE q.position = o.position AND q.action = 'replay')
			  AND NOT EXISTS (SELECT FROM @schema@.outbox_parked p WHERE p.position = o.position)`, args)
		if err == nil && changed < int64(len(batch)) {
			err = errorf(ErrRefused, "an event was replayed or removed meanwhile")
		}
		return changed, err
	},
	finish: func(tx *opsdb.Tx, f Filter) (int64, error) {
		if err := requireDelivered(tx, f); err != nil {
			return 0, err
		}
		conflicts, err := tx.Exec(`UPDATE @schema@.inbox_conflict SET payload = NULL, envelope = '{}' WHERE `+conflictsSQL, subjectArgs(f))
		if err != nil {
			return 0, err
		}
		responses, err := tx.Exec(`UPDATE @schema@.idempotency_record SET response = '', response_headers = NULL WHERE `+responsesSQL, subjectArgs(f))
		return conflicts + responses, err
	},
}

// requireDelivered refuses a subject that has an event whose payload is still needed.
func requireDelivered(tx *opsdb.Tx, f Filter) error {
	f.Statuses = append([]string{pending, publishing}, parkedStatuses...)
	for _, f := range []Filter{f, {Kind: Inbox, Tenant: f.Tenant, AggregateID: f.AggregateID, Statuses: parkedStatuses}} {
		events, err := find(tx, f, walk{limit: 1, ascending: true})
		if err != nil {
			return err
		}
		for _, e := range events {
			return errorf(ErrRefused, "event %q of %q is undelivered (%s); let it be delivered, or discard it, first", e.ID, e.Owner(), e.Status)
		}
	}
	waiting, err := opsdb.Values[string](tx, `
		SELECT o.id FROM @schema@.outbox_request q
		CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox o WHERE o.position = q.position OFFSET 0) o
		WHERE q.action = 'replay' AND (@type = '' OR aggregate_type = @type) AND `+ofSubjectSQL+` LIMIT 1`, subjectArgs(f))
	if len(waiting) > 0 {
		return errorf(ErrRefused, "event %q is undelivered: it awaits a replay", waiting[0])
	}
	return err
}
