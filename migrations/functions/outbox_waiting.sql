-- Of some events that were undelivered, those that are still meant to be sent, and since
-- when each has been due.
CREATE OR REPLACE FUNCTION @schema@.outbox_waiting(positions bigint[]) RETURNS TABLE (place bigint, id text, since timestamptz)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT o.position, o.id COLLATE "default", greatest(o.created_at, o.available_at,
               CASE WHEN p.status = 'SCHEDULED' THEN p.next_attempt_at END, CASE WHEN d.position IS NOT NULL THEN p.parked_at END)
    FROM unnest(positions) asked
    CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox WHERE position = asked OFFSET 0) o
    LEFT JOIN LATERAL (SELECT * FROM @schema@.outbox_parked WHERE position = asked OFFSET 0) p ON true
    LEFT JOIN LATERAL (SELECT * FROM @schema@.outbox_outcome WHERE position = asked OFFSET 0) d ON true
    WHERE (p.position IS NOT NULL OR d.position IS NULL)
      AND NOT EXISTS (SELECT FROM @schema@.outbox_timer WHERE position = asked AND cancelled_at IS NOT NULL OFFSET 0)
      AND NOT EXISTS (SELECT FROM @schema@.outbox_request WHERE position = asked AND action = 'discard' OFFSET 0);
END $$;
