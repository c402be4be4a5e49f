-- The name that a consumer has now, given that or a former one.
CREATE OR REPLACE FUNCTION @schema@.inbox_present_name(p_consumer text) RETURNS text
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN coalesce((SELECT successor FROM @schema@.inbox_lineage WHERE consumer = p_consumer), p_consumer);
END $$;
