CREATE OR REPLACE FUNCTION @schema@.inbox_wake(p_consumer text, p_key text) RETURNS void
LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM @schema@.inbox_wake_from(p_consumer, p_key, NULL);
END $$;
