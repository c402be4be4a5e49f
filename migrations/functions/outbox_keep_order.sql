-- Checks a transaction's order as the last thing before its commit, when it has all
-- its row locks. The first call may come sooner: before the application's own deferred
-- triggers, or from SET CONSTRAINTS ALL IMMEDIATE. So it deletes its row, which queues a
-- second. If that one comes at once, nested in the first, it defers itself and starts over.
CREATE OR REPLACE FUNCTION @schema@.outbox_keep_order() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    noted text;
BEGIN
    IF TG_OP = 'INSERT' THEN
        DELETE FROM @schema@.outbox_order_check WHERE ctid = NEW.ctid;
        RETURN NULL;
    ELSIF pg_trigger_depth() > 1 THEN
        SET CONSTRAINTS @schema@.outbox_order DEFERRED;
        PERFORM @schema@.outbox_queue_check(OLD.position, OLD.partition_key);
        RETURN NULL;
    END IF;
    noted := current_setting('postern.order_' || to_hex(hashtext('@schema@')), true);
    -- Most transactions have one row, which nothing has overtaken.
    IF set_config('postern.order_' || to_hex(hashtext('@schema@')), '', true) = '' AND noted = OLD.position::text || ','
            AND pg_sequence_last_value('@schema@.outbox_position') - OLD.position <= 10000 THEN
        PERFORM FROM @schema@.outbox WHERE position > OLD.position AND partition_key = OLD.partition_key;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
    END IF;
    PERFORM @schema@.outbox_reorder(OLD.position, noted);
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION @schema@.outbox_keep_order FROM PUBLIC;
