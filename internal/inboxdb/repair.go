package inboxdb

import (
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// amongRefsSQL is true of a row p about one of the messages of refArgs.
const amongRefsSQL = `(p.event_id, p.consumer, p.source_service) IN
	(SELECT * FROM unnest(@ids::text[], @consumers::text[], @sources::text[]))`

func refArgs(refs ...Ref) bounded.Args {
	ids, consumers, sources := make([]string, len(refs)), make([]string, len(refs)), make([]string, len(refs))
	for i, ref := range refs {
		ids[i], consumers[i], sources[i] = ref.ID, ref.Consumer, ref.Source
	}
	return bounded.Args{"ids": ids, "consumers": consumers, "sources": sources}
}

// callOnParked evaluates one of the inbox's functions for each parked row p of
// the messages, whose due time is e.due, and counts where it applied.
func callOnParked(tx *bounded.Tx, call string, refs []Ref, due []string) (changed int64, err error) {
	args := refArgs(refs...)
	args["due"] = due
	// Batching consumers take their keys' locks in this order too.
	_, err = tx.Exec(`SELECT pg_advisory_xact_lock(id) FROM (
		SELECT DISTINCT @schema@.inbox_lock_id(p.consumer, name) AS id
		FROM (SELECT event_id, consumer, source_service, partition_key, aggregate FROM @schema@.inbox_parked
		      UNION ALL SELECT event_id, consumer, source_service, partition_key, aggregate FROM @schema@.inbox_discarded) p,
		LATERAL (VALUES (@schema@.inbox_key(p.source_service, p.partition_key)), (p.aggregate)) v (name)
		WHERE name IS NOT NULL AND `+amongRefsSQL+` ORDER BY 1) ids`, args)
	if err != nil {
		return 0, err
	}
	err = tx.Row(`SELECT count(*) FILTER (WHERE `+call+`)
		FROM unnest(@ids::text[], @consumers::text[], @sources::text[], @due::text[]::timestamptz[]) e (event_id, consumer, source_service, due)
		CROSS JOIN LATERAL (SELECT p.id FROM @schema@.inbox_parked p WHERE `+sameMessageSQL+` OFFSET 0) p`, args).Scan(&changed)
	return changed, err
}

// Retry makes each parked message due at its time, and counts them. It locks the keys
// of the discarded ones too, for [Restore].
func Retry(tx *bounded.Tx, refs []Ref, due []string) (int64, error) {
	return callOnParked(tx, `@schema@.inbox_retry(p.id, e.due)`, refs, due)
}

// Restore parks a discarded message again, and reports whether it could.
func Restore(tx *bounded.Tx, ref Ref, due string) (bool, error) {
	return bounded.Value[bool](tx, `SELECT @schema@.inbox_restore(@consumer, @source, @id, @due::text::timestamptz)`,
		bounded.Args{"consumer": ref.Consumer, "source": ref.Source, "id": ref.ID, "due": due})
}

// Discard gives up on parked messages, and counts them.
func Discard(tx *bounded.Tx, refs []Ref) (int64, error) {
	return callOnParked(tx, `@schema@.inbox_discard(p.id)`, refs, nil)
}

// SkipGaps releases messages that wait for a version, and counts them.
func SkipGaps(tx *bounded.Tx, refs []Ref) (int64, error) {
	return callOnParked(tx, `@schema@.inbox_skip_gap(p.id)`, refs, nil)
}

// DismissConflicts deletes what had reused the messages' ids by a time, and counts the ids.
func DismissConflicts(tx *bounded.Tx, refs []Ref, until time.Time) (int64, error) {
	args := refArgs(refs...)
	args["until"] = until
	return bounded.Value[int64](tx, `WITH gone AS (
			DELETE FROM @schema@.inbox_conflict p WHERE p.received_at <= @until::timestamptz AND `+amongRefsSQL+`
			RETURNING event_id, consumer, source_service)
		SELECT count(DISTINCT gone) FROM gone`, args)
}

// Forget deletes and counts finished rows, so that their events may run again whatever
// the consumer's cutoff. Any other delete would move that cutoff.
func Forget(tx *bounded.Tx, refs []Ref) (int64, error) {
	if _, err := tx.Exec(`SET LOCAL postern.forget = 'on'`, nil); err != nil {
		return 0, err
	}
	return tx.Exec(`DELETE FROM @schema@.inbox_event p WHERE `+amongRefsSQL+` AND p.processed_at IS NOT NULL`, refArgs(refs...))
}

// Reseed gives each of a consumer's finished events a seed that it has never had, so
// that its next handling makes other follow-up ids. It goes before [Forget].
func Reseed(tx *bounded.Tx, consumer string, refs []Ref) error {
	// A repeat that has read the old seed must not be admitted after the forgetting.
	if err := AwaitHandlers(tx, consumer); err != nil {
		return err
	}
	args := refArgs(refs...)
	args["consumer"] = consumer
	_, err := tx.Exec(`
		WITH lineage AS (
			INSERT INTO @schema@.inbox_lineage (consumer, original) VALUES (@consumer::text, @consumer::text) ON CONFLICT DO NOTHING)
		INSERT INTO @schema@.inbox_seed
		SELECT consumer, source_service, event_id, gen_random_uuid() FROM @schema@.inbox_event p
		WHERE p.processed_at IS NOT NULL AND `+amongRefsSQL+`
		ON CONFLICT (event_id, consumer, source_service) DO UPDATE SET seed = excluded.seed`, args)
	return err
}
