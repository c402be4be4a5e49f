-- A consumer's oldest parked message, if that has waited so long and the consumer has
-- finished nothing in that time. Paused and deferred messages do not count. A DEAD one
-- counts if it holds another and with_dead is set, which costs a look at all of them.
CREATE OR REPLACE FUNCTION @schema@.inbox_stall(name text, patience interval, with_dead boolean)
RETURNS TABLE (id text, source text, since timestamptz)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    cutoff  CONSTANT timestamptz := now() - patience;
    whole   boolean;
    lanes   text[];
    tenants text[];
BEGIN
    SELECT bool_or(lane = '' AND tenant = ''), array_agg(lane) FILTER (WHERE lane <> ''), array_agg(tenant) FILTER (WHERE tenant <> '')
    INTO whole, lanes, tenants FROM @schema@.inbox_pause WHERE consumer = name;
    IF whole OR (SELECT max(processed_at) FROM @schema@.inbox_event WHERE consumer = name) > cutoff THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT p.event_id COLLATE "default", p.source_service COLLATE "default", w.due FROM (
        (SELECT k.event_id, k.source_service, k.status, k.parked_at, k.next_attempt_at FROM @schema@.inbox_parked k
         WHERE k.consumer = name AND k.next_attempt_at IS NOT NULL ORDER BY k.next_attempt_at LIMIT 1000)
        UNION ALL
        SELECT k.event_id, k.source_service, k.status, k.parked_at, k.next_attempt_at FROM @schema@.inbox_parked k
        WHERE with_dead AND k.consumer = name AND k.status = 'DEAD' AND k.line IS NOT NULL AND EXISTS (
            SELECT FROM @schema@.inbox_parked h
            WHERE h.partition_key = k.partition_key AND h.consumer = name AND h.line > k.line AND h.parked_at <= cutoff OFFSET 0)
    ) p, LATERAL (SELECT CASE p.status WHEN 'SCHEDULED' THEN p.next_attempt_at ELSE p.parked_at END) w (due)
    WHERE w.due <= cutoff AND (whole IS NULL OR NOT (
        SELECT @schema@.lane_paused(coalesce(e.topic, ''), e.tenant_id, lanes, tenants) FROM @schema@.inbox_event e
        WHERE e.event_id = p.event_id AND e.consumer = name AND e.source_service = p.source_service))
    ORDER BY w.due LIMIT 1;
END $$;
