-- Gives out a position above all before it, and raises the floor to it. Its taker has
-- a transaction id and the sequence's lock before it reads the floor. So a relay that
-- raises the floor, and then lists the lock's holders, has named everyone who might
-- still fill a gap.
CREATE OR REPLACE FUNCTION @schema@.outbox_next_position() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    issued bigint := CASE WHEN pg_current_xact_id() IS NOT NULL THEN pg_sequence_last_value('@schema@.outbox_position') END;
    floor  bigint := nullif(pg_sequence_last_value('@schema@.outbox_floor'), 1) - 2;
    taken  bigint;
BEGIN
    IF (floor - issued <= 1000) IS NOT TRUE THEN
        issued := @schema@.outbox_raise_floor();
    END IF;
    LOOP
        taken := nextval('@schema@.outbox_position');
        EXIT WHEN taken > greatest(issued, floor);
        CONTINUE WHEN taken > issued;
        IF (SELECT seqcache = 1 AND seqincrement > 0 AND NOT seqcycle FROM pg_catalog.pg_sequence
                WHERE seqrelid = '@schema@.outbox_position'::regclass) THEN
            -- It was set back just now.
            issued := @schema@.outbox_raise_floor();
            CONTINUE;
        END IF;
        RAISE SQLSTATE 'PO003' USING MESSAGE = format(
            'postern: the position sequence gave %s after %s, which breaks order; run ALTER SEQUENCE %s CACHE 1 INCREMENT 1 NO CYCLE',
            taken, issued, '@schema@.outbox_position');
    END LOOP;
    -- Steps need no lock, since unlike setval they cannot lower it. Where two writers
    -- take one step too many, the next passes over a position.
    floor := pg_sequence_last_value('@schema@.outbox_floor') - 2;
    WHILE taken - floor BETWEEN 1 AND 1000 LOOP
        floor := nextval('@schema@.outbox_floor') - 2;
    END LOOP;
    IF floor < taken THEN
        PERFORM @schema@.outbox_raise_floor();
    END IF;
    RETURN taken;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_next_position TO PUBLIC;
