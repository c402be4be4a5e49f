-- Undoes guard_transaction, as part of another statement.
CREATE OR REPLACE FUNCTION @schema@.close_guard(guard refcursor) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    CLOSE guard;
    RETURN true;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.close_guard TO PUBLIC;
