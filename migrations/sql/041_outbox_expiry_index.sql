-- Run outside a transaction, one statement at a time.
DROP INDEX CONCURRENTLY IF EXISTS @schema@.outbox_parked_expiry;
CREATE INDEX CONCURRENTLY outbox_parked_expiry ON @schema@.outbox_parked (route, expires_at) WHERE expires_at IS NOT NULL;
