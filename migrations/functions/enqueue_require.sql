-- Raises unless a Go Enqueue call stored its rows, since COMMIT may already be on its
-- way. refused is what cdc_first_refused gave.
CREATE OR REPLACE FUNCTION @schema@.enqueue_require(stored boolean, refused integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF refused IS NOT NULL THEN
        RAISE SQLSTATE 'PN031' USING MESSAGE = 'postern: enqueue: a route that is handed to Debezium cannot take the event', DETAIL = refused;
    ELSIF stored IS NOT TRUE THEN
        RAISE SQLSTATE 'PN030' USING MESSAGE = 'postern: enqueue: duplicate event';
    END IF;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.enqueue_require TO PUBLIC;
