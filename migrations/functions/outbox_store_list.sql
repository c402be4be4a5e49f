-- Moves a long list of outbox_note_order's to a table, since each addition copies the
-- setting. It returns the list's first entry, which shows that the setting was never reset.
CREATE OR REPLACE FUNCTION @schema@.outbox_store_list(noted text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO @schema@.outbox_order_list VALUES (pg_current_xact_id(), noted);
    RETURN split_part(noted, ',', 1) || ',';
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_store_list TO PUBLIC;
