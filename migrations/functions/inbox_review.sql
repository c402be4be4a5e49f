-- Gives its time to a message that a consumer of format 1 parked without a look at
-- the cutoff. Returns 'run' if it may be resumed, 'forgotten' if it is set aside,
-- and 'gone' if another instance has it.
CREATE OR REPLACE FUNCTION @schema@.inbox_review(p_id bigint, p_time timestamptz) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    p record;
    e @schema@.inbox_event;
BEGIN
    PERFORM @schema@.inbox_enter(consumer, NULL, NULL) FROM @schema@.inbox_parked WHERE id = p_id;
    IF NOT (SELECT pg_try_advisory_xact_lock(@schema@.inbox_lock_id(consumer, @schema@.inbox_key(source_service, partition_key)))
            FROM @schema@.inbox_parked WHERE id = p_id) THEN
        RETURN 'gone';
    END IF;
    SELECT consumer, source_service, event_id INTO p FROM @schema@.inbox_parked WHERE id = p_id FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN 'gone';
    END IF;
    UPDATE @schema@.inbox_event SET event_time = p_time, time_fixed = false
    WHERE event_id = p.event_id AND consumer = p.consumer AND source_service = p.source_service AND time_fixed IS NULL
    RETURNING * INTO e;
    IF EXISTS (SELECT FROM @schema@.inbox_visible_cutoff WHERE consumer = e.consumer AND since <= e.received_at) AND EXISTS (
            SELECT FROM @schema@.inbox_forgotten(e.consumer, e.source_service, e.event_id, e.event_type, e.tenant_id, e.payload_hash, p_time)) THEN
        PERFORM @schema@.inbox_set_aside(p_id);
        RETURN 'forgotten';
    END IF;
    RETURN 'run';
END $$;
