@lock outbox@

-- The lifecycle of each event. It takes in the body of outbox_passed, since a call
-- would run with the reader's rights, and a role may have this view alone.
CREATE OR REPLACE VIEW @schema@.outbox_event AS
WITH r AS MATERIALIZED (SELECT * FROM @schema@.outbox_route)
SELECT o.id, o.route, o.topic, o.event_type, o.payload, o.source, o.partition_key, o.tenant_id,
       o.aggregate_type, o.aggregate_id, o.aggregate_version, o.event_version,
       coalesce(o.headers::jsonb, '{}') AS headers, o.content_type, o.correlation_id, o.causation_id,
       o.occurred_at, coalesce(o.available_at, o.created_at) AS available_at,
       nullif(split_part(o.traceparent, '-', 2), '') AS trace_id, o.created_at, s.status,
       -- Once a replay is asked for, the attempts so far are among the earlier ones.
       (SELECT coalesce(sum(h.earlier_attempts), 0)::integer + coalesce(p.attempt_count, CASE
            WHEN count(*) > 0 AND EXISTS (SELECT FROM @schema@.outbox_request q WHERE q.position = o.position AND q.action = 'replay' OFFSET 0) THEN 0
            ELSE coalesce(d.attempt_count, (s.status = 'PUBLISHED')::integer) END)
        FROM @schema@.outbox_history h WHERE h.position = o.position) AS attempt_count,
       CASE WHEN s.status = 'CANCELLED' THEN NULL
            WHEN p.position IS NOT NULL AND t.moved_at IS NOT NULL AND EXISTS (
                SELECT FROM @schema@.outbox_timer_change c WHERE c.route = o.route AND c.position = o.position OFFSET 0) THEN o.available_at
            ELSE p.next_attempt_at END AS next_attempt_at,
       CASE WHEN s.status = 'PUBLISHING' THEN r.holder END AS locked_by,
       CASE WHEN s.status = 'PUBLISHING' THEN r.lease_until END AS locked_until,
       CASE WHEN s.status = 'PUBLISHED' THEN coalesce(d.settled_at, (
           SELECT c.created_at FROM @schema@.outbox_checkpoint c
           WHERE c.route = o.route AND c.high_water >= o.position ORDER BY c.high_water, c.n LIMIT 1
       )) END AS published_at,
       coalesce(p.last_error_code, d.last_error_code) AS last_error_code,
       coalesce(p.last_error_message, d.last_error_message) AS last_error_message,
       CASE WHEN s.status = 'HELD' THEN (
           -- A line that begins with a HELD row is a backlog, which nothing blocks.
           SELECT b.id FROM @schema@.outbox b WHERE b.position = (
               SELECT CASE WHEN h.status <> 'HELD' THEN h.position END FROM @schema@.outbox_parked h
               WHERE h.route = p.route AND h.partition_key = p.partition_key AND h.line < p.line
               ORDER BY h.line LIMIT 1)
       ) END AS blocked_by,
       o.position, o.expires_at, t.moved_at, t.cancelled_at
FROM r
JOIN @schema@.outbox o ON o.route = r.route
LEFT JOIN @schema@.outbox_parked p ON p.position = o.position
LEFT JOIN @schema@.outbox_outcome d ON d.position = o.position
LEFT JOIN LATERAL (SELECT * FROM @schema@.outbox_timer t WHERE o.available_at IS NOT NULL AND t.position = o.position OFFSET 0) t ON true
CROSS JOIN LATERAL (SELECT o.route, r.high_water, o.position) a (cursor_route, cursor_mark, asked)
CROSS JOIN LATERAL (@body outbox_passed@) k
CROSS JOIN LATERAL (SELECT CASE
    WHEN r.in_flight @> o.position THEN 'PUBLISHING'
    WHEN d.expired THEN 'EXPIRED'
    WHEN t.cancelled_at IS NOT NULL THEN 'CANCELLED'
    WHEN p.position IS NOT NULL THEN p.status
    WHEN d.discarded_by IS NOT NULL THEN 'DISCARDED'
    WHEN NOT k.passed THEN CASE WHEN o.available_at > now() THEN 'SCHEDULED' ELSE 'PENDING' END
    ELSE 'PUBLISHED'
END AS status) s;

-- Guards the position of a row that is moved, or inserted by hand.
ALTER TABLE @schema@.outbox ALTER position SET DEFAULT @schema@.outbox_next_position();
