package ops

import (
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wire"
)

// sameMessageSQL is true of two inbox rows, e and p, about the same message.
const sameMessageSQL = `(p.event_id, p.consumer, p.source_service) = (e.event_id, e.consumer, e.source_service)`

// storedSQL is the messages that are stored whole: the parked and the discarded.
const storedSQL = `(SELECT event_id, consumer, source_service, partition_key, aggregate_version, last_error_code, parked_at,
		envelope, payload, status, next_attempt_at FROM @schema@.inbox_parked
	UNION ALL SELECT event_id, consumer, source_service, partition_key, aggregate_version, last_error_code, parked_at,
		envelope, payload, 'DISCARDED', NULL FROM @schema@.inbox_discarded)`

// findInbox orders messages by when they were finished or else parked, as the
// inbox's indexes do. A walk over parked messages takes the discarded ones by when
// they were parked, so that a retry keeps their order.
func findInbox(tx *bounded.Tx, f Filter, step walk) ([]Event, error) {
	if f.AggregateType != "" {
		return nil, errorf(ErrInvalid, "the inbox does not store the aggregate's type; select by its id")
	}
	consumers, err := consumerNames(tx, f.Consumer)
	if err != nil {
		return nil, err
	}
	w := bounded.NewWhere()
	w.Equal("e.consumer", f.Consumer)
	w.Among("e.status", f.Statuses)
	w.Equal("e.event_type", f.Type)
	w.Equal("e.source_service", f.Source)
	w.Equal("e.topic", f.Topic)
	w.Equal("e.tenant_id", f.Tenant)
	w.Equal("e.aggregate_id", f.AggregateID)
	w.Equal("e.correlation_id", f.CorrelationID)
	w.Between("e.received_at", f.Since, f.Until)
	if f.ErrorCode != "" {
		w.And(`EXISTS (SELECT FROM ` + storedSQL + ` p WHERE ` + sameMessageSQL + ` AND p.last_error_code = ` + w.Arg(f.ErrorCode) + ` OFFSET 0)`)
	}
	direction, after := bounded.Order(step.ascending)
	if step.after != nil {
		at := w.Arg(step.after.At) + "::timestamptz"
		w.And("e.at" + strings.TrimRight(after, " ") + "= " + at)
		w.And("(e.at, e.consumer, e.source_service, e.event_id)" + after +
			"(" + strings.Join([]string{at, w.Arg(step.after.Consumer), w.Arg(step.after.Source), w.Arg(step.after.ID)}, ", ") + ")")
	}
	order := " ORDER BY " + strings.Join([]string{"e.at", "e.consumer", "e.source_service", "e.event_id"}, direction+", ") + direction
	limit := " LIMIT " + strconv.Itoa(step.limit)

	sources := inboxCandidates(f, consumers, w, !step.parkedBy.IsZero())
	for i, source := range sources {
		sources[i] = `(SELECT * FROM (` + source + `) e WHERE ` + w.String() + order + limit + `)`
	}
	if len(sources) == 0 {
		return []Event{}, nil
	}
	return bounded.Structs[Event](tx, `
		SELECT 'inbox' AS kind, e.event_id AS id, e.consumer, e.status, e.event_type AS type, e.source_service AS source,
		       coalesce(e.topic, '') AS topic, coalesce(p.partition_key, '') AS key, coalesce(e.tenant_id, '') AS tenant,
		       coalesce(e.aggregate_id, '') AS aggregate_id, coalesce(p.aggregate_version, 0) AS aggregate_version,
		       coalesce(e.correlation_id, '') AS correlation_id, e.received_at AS created_at, CASE WHEN e.at = e.processed_at THEN e.at END AS settled_at,
		       CASE WHEN e.at = p.parked_at THEN e.at END AS updated_at, e.status = 'DISCARDED' AND p.event_id IS NULL AS erased,
		       p.next_attempt_at, e.attempt_count AS attempts,
		       coalesce(p.last_error_code, '') AS error_code, coalesce(e.last_error, '') AS error_message,
		       e.duplicate_count AS duplicates,
		       concat_ws(' ', e.broker, e.topic, 'partition ' || e.broker_partition, 'offset ' || e.broker_offset) AS receipt,
		       (SELECT count(*) FROM @schema@.inbox_conflict p WHERE `+sameMessageSQL+`) AS conflicts,
		       coalesce((SELECT nullif(h.event_id, e.event_id) FROM @schema@.inbox_parked h
		                 WHERE p.status = 'HELD' AND h.partition_key = p.partition_key AND h.consumer = p.consumer AND h.line IS NOT NULL
		                 ORDER BY h.line, h.aggregate_version, h.id LIMIT 1), '') AS blocked_by
		FROM (SELECT * FROM (`+strings.Join(sources, " UNION ALL ")+`) e`+order+limit+`) e
		LEFT JOIN LATERAL (SELECT * FROM `+storedSQL+` p WHERE `+sameMessageSQL+` OFFSET 0) p ON true`+order, w.Args)
}

// inboxCandidates returns queries that together give, once each, every row of
// inbox_event that the filter can match, with its time in the order as "at".
func inboxCandidates(f Filter, consumers []string, w *bounded.Where, byParking bool) []string {
	const parkedAt = `(SELECT p.parked_at FROM ` + storedSQL + ` p WHERE ` + sameMessageSQL + ` LIMIT 1)`
	at := `e.processed_at, ` + parkedAt
	if byParking {
		at = parkedAt + `, e.processed_at`
	}
	indexed := `SELECT e.*, coalesce(` + at + `) AS at FROM @schema@.inbox_event e WHERE `
	switch {
	case len(f.IDs) > 0:
		return []string{indexed + `e.event_id = ANY(` + w.Arg(f.IDs) + `::text[]) OFFSET 0`}
	case f.CorrelationID != "":
		return []string{indexed + `e.correlation_id = ` + w.Arg(f.CorrelationID) + ` OFFSET 0`}
	}
	wanted := func(parked bool) bool {
		return len(f.Statuses) == 0 || slices.ContainsFunc(f.Statuses, func(s string) bool { return slices.Contains(parkedStatuses, s) == parked })
	}
	var queries []string
	if wanted(true) {
		// These spare the lookup of a row that cannot match.
		early := w.Another()
		early.Among("p.status", f.Statuses)
		early.Equal("p.consumer", f.Consumer)
		early.Equal("p.aggregate_id", f.AggregateID)
		queries = append(queries, `SELECT e.*, p.parked_at AS at FROM @schema@.inbox_parked p
			CROSS JOIN LATERAL (SELECT * FROM @schema@.inbox_event e WHERE `+sameMessageSQL+` OFFSET 0) e WHERE `+early.String())
	}
	if wanted(false) && byParking {
		queries = append(queries, `SELECT e.*, p.parked_at AS at FROM @schema@.inbox_discarded p
			CROSS JOIN LATERAL (SELECT * FROM @schema@.inbox_event e WHERE `+sameMessageSQL+` OFFSET 0) e`)
	} else if wanted(false) {
		for _, consumer := range consumers {
			queries = append(queries, `SELECT e.*, e.processed_at AS at FROM @schema@.inbox_event e
				WHERE e.consumer = `+w.Arg(consumer)+` AND e.processed_at IS NOT NULL`)
		}
	}
	return queries
}

// inBatchSQL is true of an inbox row p about one of the messages of batchArgs.
const inBatchSQL = `(p.event_id, p.consumer, p.source_service) IN
	(SELECT * FROM unnest(@ids::text[], @consumers::text[], @sources::text[]))`

func batchArgs(batch ...Event) bounded.Args {
	consumers, sources := make([]string, len(batch)), make([]string, len(batch))
	for i, e := range batch {
		consumers[i], sources[i] = e.Consumer, e.Source
	}
	return bounded.Args{"ids": idsOf(batch), "consumers": consumers, "sources": sources}
}

// callOnParked evaluates one of the inbox's functions for each parked row p of
// the batch, whose due time is e.due, and counts where it applied.
func callOnParked(tx *bounded.Tx, call string, batch []Event, due []string) (changed int64, err error) {
	args := batchArgs(batch...)
	args["due"] = due
	// Batching consumers take their keys' locks in this order too.
	_, err = tx.Exec(`SELECT pg_advisory_xact_lock(id) FROM (
		SELECT DISTINCT @schema@.inbox_lock_id(p.consumer, name) AS id
		FROM (SELECT event_id, consumer, source_service, partition_key, aggregate FROM @schema@.inbox_parked
		      UNION ALL SELECT event_id, consumer, source_service, partition_key, aggregate FROM @schema@.inbox_discarded) p,
		LATERAL (VALUES (p.partition_key), (p.aggregate)) v (name)
		WHERE name IS NOT NULL AND `+inBatchSQL+` ORDER BY 1) ids`, args)
	if err != nil {
		return 0, err
	}
	err = tx.Row(`SELECT count(*) FILTER (WHERE `+call+`)
		FROM unnest(@ids::text[], @consumers::text[], @sources::text[], @due::text[]::timestamptz[]) e (event_id, consumer, source_service, due)
		CROSS JOIN LATERAL (SELECT p.id FROM @schema@.inbox_parked p WHERE `+sameMessageSQL+` OFFSET 0) p`, args).Scan(&changed)
	return changed, err
}

// retryInbox makes the batch's parked messages due, and parks its discarded ones again.
func retryInbox(tx *bounded.Tx, batch []Event, due []string) (int64, error) {
	retried, err := callOnParked(tx, `@schema@.inbox_retry(p.id, e.due)`, batch, due)
	if err != nil {
		return 0, err
	}
	for i, e := range batch {
		if e.Status != discarded {
			continue
		}
		var restored int64
		err := tx.Row(`SELECT @schema@.inbox_restore(@consumer, @source, @id, @due::text::timestamptz)::integer`,
			bounded.Args{"consumer": e.Consumer, "source": e.Source, "id": e.ID, "due": due[i]}).Scan(&restored)
		if err != nil {
			return 0, err
		}
		retried += restored
	}
	return retried, nil
}

func whyNotRestorable(e Event) string {
	if e.Kind == Inbox && e.Status == discarded && e.Erased {
		return "its payload is gone; have the consumer forget the event, then replay it from its outbox"
	}
	return ""
}

// forgetInbox deletes finished rows so that their events may run again, whatever
// the consumer's cutoff. Any other delete would move that cutoff.
func forgetInbox(tx *bounded.Tx, batch []Event) (int64, error) {
	if _, err := tx.Exec(`SET LOCAL postern.forget = 'on'`, nil); err != nil {
		return 0, err
	}
	return tx.Exec(`DELETE FROM @schema@.inbox_event p WHERE `+inBatchSQL+` AND p.processed_at IS NOT NULL`, batchArgs(batch...))
}

func (d *Detail) readInboxContent(tx *bounded.Tx, content bool) (err error) {
	args := batchArgs(d.Event)
	args["content"] = content
	if content {
		d.Conflicting, err = bounded.Values[[]byte](tx,
			`SELECT payload FROM @schema@.inbox_conflict p WHERE `+inBatchSQL+` ORDER BY received_at LIMIT 10`, args)
		if err != nil {
			return err
		}
	}
	var stored wire.Stored
	err = tx.Row(`SELECT coalesce(octet_length(payload), 0), envelope, CASE WHEN @content::boolean THEN payload END
		FROM `+storedSQL+` p WHERE `+inBatchSQL, args).Scan(&d.PayloadBytes, &stored, &d.Payload)
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	d.describe(stored, content)
	return err
}
