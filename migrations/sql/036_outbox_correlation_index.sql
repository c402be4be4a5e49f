-- Run outside a transaction, one statement at a time.
DROP INDEX CONCURRENTLY IF EXISTS @schema@.outbox_correlation_next;
-- An era is 262,144 positions. Longer ones would spread inserts over more pages, and
-- shorter ones cost a search more probes.
CREATE INDEX CONCURRENTLY outbox_correlation_next ON @schema@.outbox
    (@schema@.correlation_key(position >> 18, correlation_id)) WHERE correlation_id IS NOT NULL;
