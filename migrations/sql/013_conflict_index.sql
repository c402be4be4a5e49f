-- Run outside a transaction, one statement at a time.
DROP INDEX CONCURRENTLY IF EXISTS @schema@.inbox_conflict_key;
CREATE UNIQUE INDEX CONCURRENTLY inbox_conflict_key ON @schema@.inbox_conflict (event_id, consumer, source_service, payload_hash, variant);
