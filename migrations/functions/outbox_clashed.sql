-- Says whether an insert that met a conflict had been given a position that is in
-- use. If so it mends the sequence, and the insert can be made again. violated is
-- the constraint's name, or null where the insert does not tell.
CREATE OR REPLACE FUNCTION @schema@.outbox_clashed(violated text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    clashed boolean := violated = 'outbox_pkey';
BEGIN
    IF violated IS NULL THEN
        clashed := EXISTS (SELECT FROM @schema@.outbox WHERE position = (SELECT currval('@schema@.outbox_position')));
    END IF;
    IF clashed THEN
        PERFORM @schema@.outbox_raise_floor();
    END IF;
    RETURN clashed;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_clashed TO PUBLIC;
