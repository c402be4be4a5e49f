-- Run outside a transaction, one statement at a time.
DROP INDEX CONCURRENTLY IF EXISTS @schema@.inbox_parked_lane;
-- Each lane's due messages, so that one lane's backlog hides no other's.
CREATE INDEX CONCURRENTLY inbox_parked_lane ON @schema@.inbox_parked
    (consumer, coalesce(tenant_id, ''), (left(coalesce(envelope ->> 'topic', ''), 255) COLLATE "C"), next_attempt_at)
    WHERE next_attempt_at IS NOT NULL;
DROP INDEX CONCURRENTLY IF EXISTS @schema@.inbox_parked_claimed;
-- The calls that an effect has in flight.
CREATE INDEX CONCURRENTLY inbox_parked_claimed ON @schema@.inbox_parked (consumer) WHERE claim IS NOT NULL;
