-- Queues a call of outbox_keep_order, and returns first.
CREATE OR REPLACE FUNCTION @schema@.outbox_queue_check(first bigint, depth integer) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    queued tid;
BEGIN
    INSERT INTO @schema@.outbox_order_check VALUES (first, depth) RETURNING ctid INTO queued;
    DELETE FROM @schema@.outbox_order_check WHERE ctid = queued;
    RETURN first;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_queue_check TO PUBLIC;
