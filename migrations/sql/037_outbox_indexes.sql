-- The new indexes take the old ones' names, so that a build which is run again by
-- mistake cannot drop the one that refuses duplicates.
@lock outbox@

-- The planner knows nothing of their expressions yet. Statistics of a small table would mislead it later.
DO $$ BEGIN
    IF pg_relation_size('@schema@.outbox') > 1 << 20 THEN
        ANALYZE @schema@.outbox;
    END IF;
END $$;

DROP INDEX @schema@.outbox_aggregate, @schema@.outbox_correlation;
ALTER INDEX @schema@.outbox_aggregate_next RENAME TO outbox_aggregate;
ALTER INDEX @schema@.outbox_correlation_next RENAME TO outbox_correlation;
