-- Moves a parked message to inbox_discarded, and frees its key. Its id stays
-- known. It counts as its version if that was the next one due.
CREATE OR REPLACE FUNCTION @schema@.inbox_discard(p_id bigint) RETURNS boolean
LANGUAGE plpgsql STRICT SET enable_seqscan = off AS $$
DECLARE
    p record;
BEGIN
    PERFORM @schema@.inbox_lock(consumer, @schema@.inbox_key(source_service, partition_key)) FROM @schema@.inbox_parked WHERE id = p_id;
    SELECT consumer, source_service, event_id, aggregate, aggregate_version, claim, next_attempt_at INTO p
    FROM @schema@.inbox_parked WHERE id = p_id FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF p.claim IS NOT NULL AND p.next_attempt_at > clock_timestamp() THEN
        RAISE lock_not_available USING MESSAGE = format('postern: the effect %s is calling for the message %s; '
            'pause it, and discard the message once the call has ended', p.consumer, to_json(p.event_id));
    END IF;
    UPDATE @schema@.inbox_event SET status = 'DISCARDED',
        calls = CASE WHEN p.claim IS NULL THEN calls ELSE coalesce(calls, '{}') || '{"unanswered": true}' END
    WHERE event_id = p.event_id AND consumer = p.consumer AND source_service = p.source_service;
    PERFORM @schema@.inbox_keep_discarded(p_id);
    PERFORM @schema@.inbox_unpark(p_id, 'DISCARDED');
    IF @schema@.inbox_judge(p.consumer, p.aggregate, p.aggregate_version, false, true) = 'run' THEN
        PERFORM @schema@.inbox_advance(p.consumer, p.aggregate, p.aggregate_version, false);
        PERFORM @schema@.inbox_unapply(p.consumer, p.aggregate);
    END IF;
    RETURN true;
END $$;
