CREATE OR REPLACE FUNCTION @schema@.inbox_head(p_consumer text, p_key text) RETURNS bigint
LANGUAGE plpgsql STRICT AS $$
BEGIN
    RETURN @schema@.inbox_head_from(p_consumer, p_key, NULL);
END $$;
