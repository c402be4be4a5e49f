-- Follows inbox_take_unread, once the message has been offered under its real name. If it (same)
-- is then HELD and untried in the same line, by that offer or as a repeat that came meanwhile, it
-- takes the provisional row and the better of the two places (stays). Otherwise that row goes, and
-- next_id is its line's next message.
CREATE OR REPLACE FUNCTION @schema@.inbox_replace_unread(p_id bigint, p_source text, p_event_id text, same boolean,
    OUT stays boolean, OUT next_id bigint)
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    p record;
    named record;
BEGIN
    SELECT consumer, source_service, event_id, partition_key, @schema@.inbox_key(source_service, partition_key) AS key INTO p
    FROM @schema@.inbox_parked WHERE id = p_id;
    DELETE FROM @schema@.inbox_parked
    WHERE event_id = p_event_id AND consumer = p.consumer AND source_service = p_source
      AND same AND p_source = p.source_service AND partition_key IS NOT DISTINCT FROM p.partition_key
      AND status = 'HELD' AND attempt_count = 0 AND claim IS NULL
    RETURNING line, event_type, tenant_id, aggregate_id, aggregate, aggregate_version INTO named;
    stays := FOUND;
    IF stays THEN
        UPDATE @schema@.inbox_parked SET event_id = p_event_id, event_type = named.event_type, tenant_id = named.tenant_id,
            aggregate_id = named.aggregate_id, aggregate = named.aggregate, aggregate_version = named.aggregate_version,
            line = least(line, named.line)
        WHERE id = p_id;
    ELSE
        DELETE FROM @schema@.inbox_parked WHERE id = p_id;
        PERFORM @schema@.inbox_wake(p.consumer, p.key);
        next_id := @schema@.inbox_head(p.consumer, p.key);
    END IF;
    DELETE FROM @schema@.inbox_event WHERE event_id = p.event_id AND consumer = p.consumer AND source_service = p.source_service;
END $$;
