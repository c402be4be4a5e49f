-- The cursor that a new holder starts from, in one snapshot.
CREATE OR REPLACE FUNCTION @schema@.outbox_cursor(
    name text, OUT n bigint, OUT token bigint, OUT holder text, OUT high_water bigint, OUT last_line bigint,
    OUT anchor bigint, OUT anchor_at timestamptz, OUT firsts bigint[], OUT lasts bigint[]
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF (SELECT seqcache FROM pg_sequence WHERE seqrelid = '@schema@.outbox_position'::regclass) <> 1 THEN
        RAISE SQLSTATE 'PO003' USING MESSAGE = format(
            'the position sequence has a cache, which breaks order; run ALTER SEQUENCE %s CACHE 1', '@schema@.outbox_position');
    END IF;
    SELECT c.n, c.token, c.holder, c.high_water, c.last_line INTO n, token, holder, high_water, last_line
    FROM @schema@.outbox_checkpoint c WHERE c.route = name ORDER BY c.n DESC LIMIT 1;
    SELECT position, created_at INTO anchor, anchor_at FROM @schema@.outbox ORDER BY position DESC LIMIT 1;
    PERFORM @schema@.outbox_verify(anchor, anchor_at, high_water);
    SELECT array_agg(first), array_agg(last) INTO firsts, lasts FROM @schema@.outbox_gap WHERE route = name;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_cursor TO PUBLIC;
