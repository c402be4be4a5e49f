-- Runs outbox_reorder as the last thing before a commit, when the transaction has
-- all its row locks. Its first call may come sooner: before the application's own
-- deferred triggers, or from SET CONSTRAINTS ALL IMMEDIATE. So it queues a second,
-- and if that one comes at once, nested in the first, defers itself and starts over.
CREATE OR REPLACE FUNCTION @schema@.outbox_keep_order() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    depth  integer := pg_trigger_depth();
    queued tid;
BEGIN
    IF TG_TABLE_NAME = 'outbox_order_check' THEN
        IF depth <= NEW.depth THEN
            depth := @schema@.outbox_reorder(NEW.position);
            RETURN NULL;
        ELSIF depth > NEW.depth THEN
            SET CONSTRAINTS @schema@.outbox_order_last DEFERRED;
            depth := NULL;
        END IF;
    END IF;
    INSERT INTO @schema@.outbox_order_check VALUES (NEW.position, depth) RETURNING ctid INTO queued;
    DELETE FROM @schema@.outbox_order_check WHERE ctid = queued;
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION @schema@.outbox_keep_order FROM PUBLIC;
