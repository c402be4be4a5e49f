package ops

import "github.com/postern/postern/internal/pg/bounded"

// forgetFollowUps gives each event of a batch a seed that it has never had, so
// that its next handling makes other follow-up ids.
func forgetFollowUps(tx *bounded.Tx, consumer string, batch []Event) error {
	args := batchArgs(batch...)
	args["consumer"] = consumer
	// A repeat that has read the old seed must not be admitted after the forgetting.
	if err := awaitHandlers(tx, consumer); err != nil {
		return err
	}
	_, err := tx.Exec(`
		WITH lineage AS (
			INSERT INTO @schema@.inbox_lineage (consumer, original) VALUES (@consumer::text, @consumer::text) ON CONFLICT DO NOTHING)
		INSERT INTO @schema@.inbox_seed
		SELECT consumer, source_service, event_id, gen_random_uuid() FROM @schema@.inbox_event p
		WHERE p.processed_at IS NOT NULL AND `+inBatchSQL+`
		ON CONFLICT (event_id, consumer, source_service) DO UPDATE SET seed = excluded.seed`, args)
	return err
}

// awaitHandlers waits for a consumer's open transactions, and keeps it from
// beginning another until tx ends.
func awaitHandlers(tx *bounded.Tx, consumer string) error {
	_, err := tx.Exec(`SELECT pg_advisory_xact_lock(@schema@.inbox_lock_id(@consumer::text, ''))`, bounded.Args{"consumer": consumer})
	return err
}
