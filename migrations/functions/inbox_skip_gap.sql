-- Gives up on the versions that a message in inbox_gap waits for.
CREATE OR REPLACE FUNCTION @schema@.inbox_skip_gap(p_id bigint) RETURNS boolean
LANGUAGE plpgsql STRICT SET enable_seqscan = off AS $$
BEGIN
    PERFORM @schema@.inbox_lock(consumer, aggregate) FROM @schema@.inbox_parked WHERE id = p_id;
    PERFORM @schema@.inbox_advance(consumer, aggregate, aggregate_version - 1, false), @schema@.inbox_unapply(consumer, aggregate)
    FROM @schema@.inbox_parked WHERE id = p_id AND early_since IS NOT NULL;
    RETURN FOUND;
END $$;
