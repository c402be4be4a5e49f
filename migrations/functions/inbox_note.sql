-- Notes that handling begins. Returns -1 for a message that will not be handled,
-- and otherwise the crashes that it was part of. Only one that runs alone has a
-- crash counted against it. A note made since this process started proves
-- nothing, as its writer may be alive.
CREATE OR REPLACE FUNCTION @schema@.inbox_note(p_consumer text, p_source text, p_id text, parked boolean, alone boolean, uptime interval)
RETURNS integer LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    a record;
BEGIN
    -- The note has to outlast the consumer's process, not the server.
    PERFORM set_config('synchronous_commit', 'off', true);
    IF NOT parked AND EXISTS (SELECT FROM @schema@.inbox_event
            WHERE event_id = p_id AND consumer = p_consumer AND source_service = p_source) THEN
        RETURN -1;
    END IF;
    INSERT INTO @schema@.inbox_attempt VALUES (p_consumer, p_source, p_id) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        RETURN 0;
    END IF;
    SELECT crashes, began_at < now() - uptime AS crashed INTO a FROM @schema@.inbox_attempt
    WHERE event_id = p_id AND consumer = p_consumer AND source_service = p_source;
    IF alone AND a.crashed THEN
        UPDATE @schema@.inbox_attempt SET crashes = crashes + 1, began_at = clock_timestamp()
        WHERE event_id = p_id AND consumer = p_consumer AND source_service = p_source;
    END IF;
    RETURN coalesce(a.crashes + a.crashed::integer, 0);
END $$;
