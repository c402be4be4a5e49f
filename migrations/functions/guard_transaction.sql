-- Makes every commit fail until the named cursor is closed. Unlike a deferred
-- trigger, a cursor is not set off by SET CONSTRAINTS. Returns the transaction's
-- id, a space, and the settings that Postern's later statements need. An empty name
-- opens nothing.
CREATE OR REPLACE FUNCTION @schema@.guard_transaction(cursor_name text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF cursor_name <> '' THEN
        EXECUTE format('DECLARE %I NO SCROLL CURSOR WITH HOLD FOR SELECT %s', cursor_name, '@schema@.inbox_refuse_commit()');
    END IF;
    RETURN concat(pg_current_xact_id(), ' ',
        ARRAY[current_setting('session_authorization'), current_setting('role'), current_setting('search_path')]);
END $$;
GRANT EXECUTE ON FUNCTION @schema@.guard_transaction TO PUBLIC;
