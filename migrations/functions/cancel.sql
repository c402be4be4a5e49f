-- Cancels a timer on every route. True means that it will never be sent, once the
-- transaction commits; false that it is too late, or that there is no such timer.
CREATE OR REPLACE FUNCTION @schema@.cancel(id text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN @schema@.outbox_change_timer(id, NULL);
END $$;
GRANT EXECUTE ON FUNCTION @schema@.cancel TO PUBLIC;
