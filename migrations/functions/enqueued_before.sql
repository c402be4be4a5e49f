-- Whether a route has an event with this id. A writer may not read the outbox, so
-- this tries to store such a row, and always takes it back.
CREATE OR REPLACE FUNCTION @schema@.enqueued_before(route text, id text) RETURNS boolean
LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF @schema@.enqueue_row(route, id, 'probe', 'probe', 'probe', 1, NULL, NULL, NULL, NULL, NULL, 'probe', NULL, NULL,
            NULL, NULL, now(), NULL, NULL, '') THEN
        RAISE SQLSTATE 'PN020';
    END IF;
    RETURN true;
EXCEPTION WHEN SQLSTATE 'PN020' THEN
    RETURN false;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.enqueued_before TO PUBLIC;
