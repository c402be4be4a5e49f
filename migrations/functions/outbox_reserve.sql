-- Moves the sequence past a block of positions, and returns its last. Writers that get
-- between the two calls take only its first few. To every relay the block is a gap, so
-- it can be filled only for a route whose cursor has yet to reach it.
CREATE OR REPLACE FUNCTION @schema@.outbox_reserve(width bigint) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    last bigint;
BEGIN
    PERFORM pg_advisory_xact_lock('@schema@.outbox_floor'::regclass::oid::integer, 1);
    last := setval('@schema@.outbox_position', @schema@.outbox_next_position() + greatest(width, 65536));
    PERFORM @schema@.outbox_raise_floor();
    RETURN last;
END $$;
REVOKE ALL ON FUNCTION @schema@.outbox_reserve FROM PUBLIC;
