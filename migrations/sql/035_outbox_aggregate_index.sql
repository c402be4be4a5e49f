-- Run outside a transaction, one statement at a time.
DROP INDEX CONCURRENTLY IF EXISTS @schema@.outbox_aggregate_next;
-- An aggregate's id may be random, so each insert may touch a page of its own: the fewer
-- pages, the less WAL. Rows without a version never collide.
CREATE UNIQUE INDEX CONCURRENTLY outbox_aggregate_next ON @schema@.outbox (
    @schema@.aggregate_key(aggregate_id, aggregate_version),
    @schema@.aggregate_digest(route, event_type, tenant_id, aggregate_type, aggregate_id, aggregate_version))
    WHERE aggregate_id IS NOT NULL;
