package inboxdb

import (
	"context"
	"encoding/json"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/purge"
)

// PurgeEvents deletes a consumer's old finished rows. That of a reused id stays until
// someone has dealt with the other message.
func PurgeEvents(ctx context.Context, tx pg.Tx, b purge.Batch) (purge.Result, error) {
	return b.ByTime(ctx, tx, `@schema@.inbox_event`, "processed_at", `consumer = `+purge.Consumer,
		`greatest(processed_at, renewed_at, event_time) < `+purge.Cutoff+` AND NOT EXISTS (
			SELECT FROM @schema@.inbox_conflict c
			WHERE (c.event_id, c.consumer, c.source_service) = (t.event_id, t.consumer, t.source_service) OFFSET 0)`)
}

// PurgeAttempts deletes a consumer's old notes of attempts, which only matter just after a crash.
func PurgeAttempts(ctx context.Context, tx pg.Tx, b purge.Batch) (purge.Result, error) {
	return b.ByTime(ctx, tx, `@schema@.inbox_attempt`, "began_at", `consumer = `+purge.Consumer, "true")
}

// PurgeRecords deletes the idempotency records that have expired.
func PurgeRecords(ctx context.Context, tx pg.Tx, b purge.Batch) (purge.Result, error) {
	return b.ByTime(ctx, tx, `@schema@.idempotency_record`, "expires_at", "true", "true")
}

// Owners returns the consumers whose rows retention may clean.
func Owners(ctx context.Context, tx pg.Tx, schema pg.Schema) (consumers []string, err error) {
	var list []byte
	err = pg.QueryRow(ctx, tx, schema.SQL(`SELECT coalesce(json_agg(consumer), '[]')::text FROM @schema@.inbox_consumer`)).Scan(&list)
	if err == nil {
		err = json.Unmarshal(list, &consumers)
	}
	return consumers, err
}
