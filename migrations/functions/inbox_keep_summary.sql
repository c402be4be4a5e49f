CREATE OR REPLACE FUNCTION @schema@.inbox_keep_summary() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @schema@.inbox_summarize();
    RETURN NULL;
END $$;
