-- Run outside a transaction, one statement at a time.
DROP INDEX CONCURRENTLY IF EXISTS @schema@.inbox_event_correlation_next;
-- An era is an hour in which messages were finished. The unfinished have one of their own.
CREATE INDEX CONCURRENTLY inbox_event_correlation_next ON @schema@.inbox_event
    (@schema@.correlation_key(@schema@.hour_number(processed_at), correlation_id)) WHERE correlation_id IS NOT NULL;
