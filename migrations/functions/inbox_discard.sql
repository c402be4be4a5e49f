-- Moves a parked message to inbox_discarded, and frees its key. Its id stays
-- known. It counts as its version if that was the next one due.
CREATE OR REPLACE FUNCTION @schema@.inbox_discard(p_id bigint) RETURNS boolean
LANGUAGE plpgsql STRICT SET enable_seqscan = off AS $$
DECLARE
    p record;
BEGIN
    PERFORM @schema@.inbox_lock(consumer, @schema@.inbox_key(source_service, partition_key)) FROM @schema@.inbox_parked WHERE id = p_id;
    SELECT consumer, source_service, event_id, aggregate, aggregate_version INTO p FROM @schema@.inbox_parked WHERE id = p_id FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE @schema@.inbox_event SET status = 'DISCARDED'
    WHERE event_id = p.event_id AND consumer = p.consumer AND source_service = p.source_service;
    PERFORM @schema@.inbox_keep_discarded(p_id);
    PERFORM @schema@.inbox_unpark(p_id, 'DISCARDED');
    IF @schema@.inbox_judge(p.consumer, p.aggregate, p.aggregate_version, false, true) = 'run' THEN
        PERFORM @schema@.inbox_advance(p.consumer, p.aggregate, p.aggregate_version, false);
        PERFORM @schema@.inbox_unapply(p.consumer, p.aggregate);
    END IF;
    RETURN true;
END $$;
