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
    -- Writers step the floor only while it is set and near, and setval could undo their steps.
    IF old < 0 OR top - old > 2000 THEN
        PERFORM setval('@schema@.outbox_floor', top + 2);
    END IF;
    WHILE pg_sequence_last_value('@schema@.outbox_floor') - 2 < top LOOP
        PERFORM nextval('@schema@.outbox_floor');
    END LOOP;
    -- A race between writers, or a crash, can leave the floor a little ahead.
    IF top - issued > 100 THEN
        RAISE WARNING 'postern: the position sequence was set back to %; moving it up to %', issued, top;
    END IF;
    -- Writers that are already past the floor's check step this one, so setval stops well short.
    IF top - issued > 20000 THEN
        issued := setval('@schema@.outbox_position', top - 10000);
    END IF;
    PERFORM nextval('@schema@.outbox_position') FROM generate_series(issued + 1, top);
    -- Rolling back frees the lock now rather than at commit, and undoes nothing of a sequence.
    RAISE SQLSTATE 'PO000';
EXCEPTION WHEN SQLSTATE 'PO000' THEN
    RETURN top;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_raise_floor TO PUBLIC;
