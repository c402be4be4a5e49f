-- Says that an instance is alive, and returns each route that a live one serves.
-- One that declines a route is among its candidates only if all do.
-- A name that a live instance calls former is shown as paused, and never as free.
CREATE OR REPLACE FUNCTION @schema@.relay_survey(instance text, serves text[], lifetime interval)
RETURNS TABLE (name text, candidates text[], holder text, paused boolean, requested boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    PERFORM @schema@.outbox_verify(0, NULL, 0);
    IF NOT EXISTS (SELECT FROM @schema@.relay_instance WHERE id = instance AND seen_at > now() - lifetime / 3) THEN
        INSERT INTO @schema@.relay_instance (id, routes, seen_at) VALUES (instance, serves, now())
        ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at;
        DELETE FROM @schema@.relay_instance WHERE id IN (
            SELECT id FROM @schema@.relay_instance WHERE seen_at < now() - 10 * lifetime FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN QUERY
    SELECT s.route, s.ids, CASE WHEN c.lease_until > now() THEN c.holder ELSE successor.id END,
           successor.id IS NOT NULL OR EXISTS (SELECT FROM @schema@.outbox_pause p WHERE p.route = s.route COLLATE "C"),
           (SELECT min(q.id) FROM @schema@.outbox_request q WHERE q.route = s.route COLLATE "C") IS NOT NULL
               OR (SELECT min(t.position) FROM @schema@.outbox_timer_change t WHERE t.route = s.route COLLATE "C") <= c.high_water IS TRUE
               OR s.former IS NOT NULL AND EXISTS (
                   SELECT FROM @schema@.outbox_request q WHERE q.route = s.former COLLATE "C" AND q.action = 'replay')
    FROM (
        SELECT r AS route, coalesce(array_agg(i.id ORDER BY i.id) FILTER (WHERE (r = ANY (i.declined)) IS NOT TRUE),
                                    array_agg(i.id ORDER BY i.id)) AS ids
       , max(nullif(i.former[place], '')) AS former
        FROM @schema@.relay_instance i, unnest(i.routes) WITH ORDINALITY u (r, place)
        WHERE i.seen_at > now() - lifetime GROUP BY r
    ) s LEFT JOIN LATERAL (
        SELECT k.holder, k.lease_until, k.high_water FROM @schema@.outbox_checkpoint k
        WHERE k.route = s.route COLLATE "C" ORDER BY k.n DESC LIMIT 1
    ) c ON true LEFT JOIN (
        SELECT f AS route, min(i.id) AS id FROM @schema@.relay_instance i, unnest(i.former) f
        WHERE i.seen_at > now() - lifetime GROUP BY f
    ) successor ON successor.route = s.route ORDER BY s.route;
END $$;
