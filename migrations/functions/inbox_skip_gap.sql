-- Gives up on the versions that a message in inbox_gap waits for.
CREATE OR REPLACE FUNCTION @schema@.inbox_skip_gap(p_id bigint) RETURNS boolean
LANGUAGE plpgsql STRICT SET enable_seqscan = off AS $$
BEGIN
    PERFORM @schema@.inbox_lock(consumer, aggregate) FROM @schema@.inbox_parked WHERE id = p_id;
    -- inbox_advance releases only what is next, so it is given the one before each that waits.
    PERFORM @schema@.inbox_advance(consumer, aggregate, aggregate_version - 1, false), @schema@.inbox_unapply(consumer, aggregate) FROM (
        SELECT DISTINCT w.consumer, w.aggregate, w.aggregate_version
        FROM @schema@.inbox_parked p JOIN @schema@.inbox_parked w USING (aggregate, consumer)
        WHERE p.id = p_id AND p.early_since IS NOT NULL AND w.early_since IS NOT NULL AND w.aggregate_version <= p.aggregate_version
        ORDER BY w.aggregate_version) waiting;
    RETURN FOUND;
END $$;
