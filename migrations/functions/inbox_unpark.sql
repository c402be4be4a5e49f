-- Takes a message out of inbox_parked. The caller has the key's lock.
CREATE OR REPLACE FUNCTION @schema@.inbox_unpark(p_id bigint, p_status text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    p record;
BEGIN
    DELETE FROM @schema@.inbox_parked WHERE id = p_id
    RETURNING consumer, source_service, event_id, partition_key, CASE WHEN leads THEN line END AS lowest INTO p;
    UPDATE @schema@.inbox_event
    SET status = p_status, processed_at = clock_timestamp(), attempt_count = attempt_count + (p_status = 'PROCESSED')::integer,
        last_error = CASE WHEN p_status = 'DISCARDED' THEN last_error END
    WHERE event_id = p.event_id AND consumer = p.consumer AND source_service = p.source_service;
    PERFORM @schema@.inbox_wake_from(p.consumer, @schema@.inbox_key(p.source_service, p.partition_key), p.lowest);
END $$;
