-- A route's oldest event, if that has waited so long and nothing has been delivered in
-- that time. It needs no relay to run. Paused and delayed events do not count, nor does a
-- DEAD one that holds no other. A relay that asks is not told of another's route. Without
-- in_log, the caller knows that only parked events can be old.
CREATE OR REPLACE FUNCTION @schema@.outbox_stall(name text, patience interval, asker text, in_log boolean)
RETURNS TABLE (id text, since timestamptz)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    cutoff  CONSTANT timestamptz := now() - patience;
    report  @schema@.outbox_report;
    latest  @schema@.outbox_checkpoint;
    whole   boolean;
    lanes   text[];
    tenants text[];
    pending bigint[];
    oldest  bigint[];
BEGIN
    IF NOT in_log AND NOT EXISTS (SELECT FROM @schema@.outbox_tally WHERE route = name) THEN
        RETURN;
    END IF;
    SELECT * INTO report FROM @schema@.outbox_report WHERE route = name;
    SELECT * INTO latest FROM @schema@.outbox_checkpoint WHERE route = name ORDER BY n DESC LIMIT 1;
    SELECT bool_or(lane = '' AND tenant = ''), array_agg(lane) FILTER (WHERE lane <> ''), array_agg(tenant) FILTER (WHERE tenant <> '')
    INTO whole, lanes, tenants FROM @schema@.outbox_pause WHERE route = name;
    IF report.moved_at > cutoff OR whole OR latest.lease_until > now() AND (latest.holder <> asker
        -- A holder of format 1 reports nothing, so its mark must do.
        OR latest.holder IS DISTINCT FROM report.holder AND (report.reported_at > cutoff) IS NOT TRUE AND latest.high_water > 0 AND cutoff < (
            SELECT created_at FROM @schema@.outbox_checkpoint WHERE route = name AND high_water = latest.high_water ORDER BY n LIMIT 1))
    THEN
        RETURN;
    END IF;

    IF lanes IS NOT NULL AND report.reported_at > cutoff AND report.stalled IS NOT NULL THEN
        oldest := ARRAY[report.stalled]; -- Only the holder knows the lanes that have names of their own.
    ELSE
        IF in_log THEN
            -- This is planned for the route, whose rows may be few and far above its mark.
            EXECUTE format($query$
                WITH due AS NOT MATERIALIZED (
                    SELECT position FROM %1$s o WHERE route = $1 AND (available_at > $3) IS NOT TRUE
                      AND NOT %5$s(topic, tenant_id, $4, $5)
                      AND NOT EXISTS (SELECT FROM %2$s p WHERE p.position = o.position OFFSET 0)
                      AND NOT EXISTS (SELECT FROM %3$s q WHERE q.position = o.position AND q.action = 'discard' OFFSET 0)
                      AND NOT EXISTS (SELECT FROM %6$s t WHERE t.position = o.position AND t.cancelled_at IS NOT NULL OFFSET 0))
                SELECT ARRAY[(SELECT position FROM due WHERE position > $2 ORDER BY position LIMIT 1), (
                    SELECT position FROM %4$s g, LATERAL (
                        SELECT position FROM due WHERE position BETWEEN g.first AND g.last ORDER BY position LIMIT 1) o
                    WHERE g.route = $1 ORDER BY g.first LIMIT 1)]$query$,
                '@schema@.outbox'::regclass, '@schema@.outbox_parked'::regclass, '@schema@.outbox_request'::regclass,
                '@schema@.outbox_gap'::regclass, '@schema@.lane_paused'::regproc, '@schema@.outbox_timer'::regclass)
            INTO pending USING name, coalesce(latest.high_water, 0), cutoff, lanes, tenants;
        END IF;
        -- The first rows of each error code, which the tally lists, and the longest due.
        oldest := pending || ARRAY(
            SELECT coalesce((
                SELECT h.position FROM @schema@.outbox_parked h
                WHERE p.status = 'HELD' AND h.route = name AND h.partition_key = p.partition_key AND h.line IS NOT NULL
                  AND NOT EXISTS (SELECT FROM @schema@.outbox_request q WHERE q.position = h.position AND q.action = 'discard' OFFSET 0)
                ORDER BY h.line LIMIT 1), p.position)
            FROM (
                SELECT p.* FROM @schema@.outbox_tally t, LATERAL (
                    SELECT * FROM @schema@.outbox_parked p
                    WHERE p.route = name AND p.status = t.status COLLATE "default" AND left(coalesce(p.last_error_code, ''), 255) = t.label COLLATE "default"
                    ORDER BY p.position LIMIT CASE WHEN whole IS NULL THEN 10 ELSE 1000 END) p
                WHERE t.route = name AND t.dimension = 'error' AND t.status IN ('FAILED', 'HELD')
                UNION ALL
                (SELECT * FROM @schema@.outbox_parked WHERE route = name AND next_attempt_at <= cutoff ORDER BY next_attempt_at LIMIT 10)
            ) p, @schema@.outbox_waiting(ARRAY[p.position]) w
            WHERE w.since <= cutoff AND NOT (
                SELECT @schema@.lane_paused(o.topic, o.tenant_id, lanes, tenants) FROM @schema@.outbox o WHERE o.position = p.position));
    END IF;
    RETURN QUERY SELECT w.id, w.since FROM @schema@.outbox_waiting(oldest) w WHERE w.since <= cutoff ORDER BY w.since, w.place LIMIT 1;
END $$;
