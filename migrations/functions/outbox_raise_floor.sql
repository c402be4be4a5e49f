-- Raises the floor to the highest position that was ever given out, moves the
-- sequence up to it if something has set that back, and returns it. The routes'
-- marks are asked too if there is a sign of a reset.
CREATE OR REPLACE FUNCTION @schema@.outbox_raise_floor() RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    old    bigint;
    issued bigint;
    top    bigint;
BEGIN
    PERFORM pg_advisory_xact_lock('@schema@.outbox_floor'::regclass::oid::integer, 0);
    old := coalesce(pg_sequence_last_value('@schema@.outbox_floor') - 2, -1);
    -- The sequence is read last, so only a reset can leave it behind.
    top := greatest(old, (SELECT max(position) FROM @schema@.outbox));
    SELECT last_value - (NOT is_called)::integer INTO issued FROM @schema@.outbox_position;
    IF old < 0 OR issued < top THEN
        top := greatest(top, (SELECT max(high_water) FROM @schema@.outbox_route));
        SELECT last_value - (NOT is_called)::integer INTO issued FROM @schema@.outbox_position;
    END IF;
    top := greatest(top, issued);
    IF top > old THEN
        PERFORM setval('@schema@.outbox_floor', top + 2);
    END IF;
    IF issued < top THEN
        RAISE WARNING 'postern: the position sequence was set back to %; moving it up to %', issued, top;
        -- setval could undo the steps of writers that are already past the floor's
        -- check, one each, so it stops well short.
        IF top - issued > 20000 THEN
            issued := setval('@schema@.outbox_position', top - 10000);
        END IF;
        PERFORM nextval('@schema@.outbox_position') FROM generate_series(issued + 1, top);
    END IF;
    -- Rolling back frees the lock now rather than at commit, and undoes nothing of a sequence.
    RAISE SQLSTATE 'PO000';
EXCEPTION WHEN SQLSTATE 'PO000' THEN
    RETURN top;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_raise_floor TO PUBLIC;
