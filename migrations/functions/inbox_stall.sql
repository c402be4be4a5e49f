-- The oldest parked message of each lane of a consumer, if that has waited so long and the lane
-- has finished nothing in that time. whole says that no other lane has, either. Paused and
-- deferred messages do not count. A DEAD one counts if it holds another and with_dead is set,
-- which costs a look at all of them.
CREATE OR REPLACE FUNCTION @schema@.inbox_stall(name text, patience interval, with_dead boolean)
RETURNS TABLE (topic text, tenant text, id text, source text, since timestamptz, whole boolean)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    cutoff  CONSTANT timestamptz := now() - patience;
    paused  boolean;
    lanes   text[];
    tenants text[];
BEGIN
    SELECT bool_or(lane = '' AND tenant = ''), array_agg(lane) FILTER (WHERE lane <> ''), array_agg(tenant) FILTER (WHERE tenant <> '')
    INTO paused, lanes, tenants FROM @schema@.inbox_pause WHERE consumer = name;
    IF paused THEN
        RETURN;
    END IF;
    -- This steps from lane to lane in the index inbox_parked_lane.
    RETURN QUERY WITH RECURSIVE timed AS NOT MATERIALIZED (
        SELECT coalesce(tenant_id, '') AS tenant, left(coalesce(envelope ->> 'topic', ''), 255) COLLATE "C" AS topic, event_id, source_service,
            next_attempt_at, CASE status WHEN 'SCHEDULED' THEN next_attempt_at ELSE parked_at END AS since
        FROM @schema@.inbox_parked WHERE consumer = name AND next_attempt_at IS NOT NULL
    ), lane AS (
        (SELECT tenant, topic FROM timed ORDER BY 1, 2 LIMIT 1)
        UNION ALL
        SELECT next.* FROM lane, LATERAL (SELECT tenant, topic FROM timed WHERE (tenant, topic) > (lane.tenant, lane.topic) ORDER BY 1, 2 LIMIT 1) next
    ), waiting AS (
        SELECT oldest.* FROM lane, LATERAL (
            SELECT event_id, source_service, since FROM (
                SELECT * FROM timed WHERE (tenant, topic) = (lane.tenant, lane.topic) ORDER BY next_attempt_at LIMIT 1000) soonest
            ORDER BY since LIMIT 1) oldest
        UNION ALL
        SELECT k.event_id, k.source_service, k.parked_at FROM @schema@.inbox_parked k
        WHERE with_dead AND k.consumer = name AND k.status = 'DEAD' AND k.line IS NOT NULL AND (
            SELECT h.parked_at FROM @schema@.inbox_parked h
            WHERE @schema@.inbox_key(h.source_service, h.partition_key) = @schema@.inbox_key(k.source_service, k.partition_key)
              AND h.consumer = name AND h.line > k.line ORDER BY h.line LIMIT 1) <= cutoff
    ), old AS MATERIALIZED (
        SELECT DISTINCT ON (e.topic, e.tenant) e.topic, e.tenant, w.* FROM waiting w, LATERAL (
            SELECT coalesce(topic, '') AS topic, coalesce(tenant_id, '') AS tenant FROM @schema@.inbox_event
            WHERE event_id = w.event_id AND consumer = name AND source_service = w.source_service OFFSET 0) e
        WHERE w.since <= cutoff AND NOT @schema@.lane_paused(e.topic, nullif(e.tenant, ''), lanes, tenants) ORDER BY e.topic, e.tenant, w.since
    ), finished AS NOT MATERIALIZED (
        SELECT coalesce(topic, '') AS topic, coalesce(tenant_id, '') AS tenant, processed_at FROM @schema@.inbox_event
        WHERE consumer = name AND processed_at > cutoff
    ), quiet AS MATERIALIZED (
        -- The latest few clear a busy lane, and spare a look at the rest.
        SELECT * FROM old WHERE (topic, tenant) NOT IN (SELECT topic, tenant FROM finished ORDER BY processed_at DESC LIMIT 1000)
    )
    SELECT topic COLLATE "default", tenant COLLATE "default", event_id COLLATE "default", source_service COLLATE "default", since,
        (SELECT true FROM finished ORDER BY processed_at DESC LIMIT 1) IS NULL
    FROM quiet WHERE (topic, tenant) NOT IN (SELECT DISTINCT topic, tenant FROM finished) ORDER BY since;
END $$;
