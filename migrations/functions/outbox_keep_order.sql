-- Runs outbox_reorder as the last thing before a commit, when the transaction has
-- all its row locks. Its first call may come sooner: before the application's own
-- deferred triggers, or from SET CONSTRAINTS ALL IMMEDIATE. So it queues a second,
-- and if that one comes at once, nested in the first, defers itself and starts over.
CREATE OR REPLACE FUNCTION @schema@.outbox_keep_order() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    ignored bigint;
BEGIN
    IF NEW.depth IS NULL THEN
        ignored := @schema@.outbox_queue_check(NEW.position, pg_trigger_depth());
    ELSIF pg_trigger_depth() > NEW.depth THEN
        SET CONSTRAINTS @schema@.outbox_order DEFERRED;
        ignored := @schema@.outbox_queue_check(NEW.position, NULL);
    ELSE
        ignored := @schema@.outbox_reorder(NEW.position);
    END IF;
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION @schema@.outbox_keep_order FROM PUBLIC;
