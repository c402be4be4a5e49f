-- Queues a call of outbox_keep_order, and returns first.
CREATE OR REPLACE FUNCTION @schema@.outbox_queue_check(first bigint, key text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO @schema@.outbox_order_check VALUES (first, key);
    RETURN first;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_queue_check TO PUBLIC;
