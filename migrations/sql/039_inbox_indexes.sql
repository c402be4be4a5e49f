@lock inbox_event@

-- As for the outbox.
DO $$ BEGIN
    IF pg_relation_size('@schema@.inbox_event') > 1 << 20 THEN
        ANALYZE @schema@.inbox_event;
    END IF;
END $$;

DROP INDEX @schema@.inbox_event_correlation;
ALTER INDEX @schema@.inbox_event_correlation_next RENAME TO inbox_event_correlation;
