-- The due rows as a relay of format 1 asks for them. Of a last row that is not due, it
-- reads only how long to wait.
CREATE OR REPLACE FUNCTION @schema@.outbox_due(name text, busy bigint[], most integer)
RETURNS SETOF @schema@.outbox_parked LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    due   bigint[];
    later @schema@.outbox_parked;
BEGIN
    SELECT d.due, d.again INTO due, later.next_attempt_at FROM @schema@.outbox_due_after(name, '-infinity', 0, busy, most) d;
    RETURN QUERY SELECT p.* FROM unnest(due) d, LATERAL (SELECT * FROM @schema@.outbox_parked WHERE position = d OFFSET 0) p;
    IF later.next_attempt_at IS NOT NULL THEN
        SELECT max(position), 0 INTO later.position, later.attempt_count FROM @schema@.outbox;
        RETURN NEXT later;
    END IF;
END $$;
