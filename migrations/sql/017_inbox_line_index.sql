-- Run outside a transaction, one statement at a time.
DROP INDEX CONCURRENTLY IF EXISTS @schema@.inbox_parked_key;
-- The expression is that of inbox_key.
CREATE INDEX CONCURRENTLY inbox_parked_key ON @schema@.inbox_parked
    ((source_service || E'\x1f' || partition_key), consumer, line, aggregate_version, id) WHERE line IS NOT NULL;
