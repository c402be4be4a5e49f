-- The only writer of a route's cursor. Stores a checkpoint, deletes the gaps that
-- begin at closed, and adds those from firsts to lasts. It does nothing, and returns
-- false, if another checkpoint has taken the number.
CREATE OR REPLACE FUNCTION @schema@.outbox_write_checkpoint(
    name text, number bigint, token bigint, holder text, expires timestamptz, old_mark bigint, mark bigint,
    lines bigint, sending int8multirange, trouble text, closed bigint[], firsts bigint[], lasts bigint[]
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO @schema@.outbox_checkpoint (route, n, token, holder, lease_until, high_water, last_line, in_flight, outage)
    VALUES (name, number, token, holder, expires, mark, lines, sending, trouble) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF mark > old_mark THEN
        PERFORM @schema@.outbox_raise_floor();
    END IF;
    IF cardinality(closed) > 0 THEN
        DELETE FROM @schema@.outbox_gap WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM @schema@.outbox_gap WHERE route = name AND first = c) FROM unnest(closed) c));
    END IF;
    IF cardinality(firsts) > 0 THEN
        INSERT INTO @schema@.outbox_gap (route, first, last) SELECT name, * FROM unnest(firsts, lasts);
    END IF;
    RETURN true;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_write_checkpoint TO PUBLIC;
