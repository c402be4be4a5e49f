-- Lists a position for outbox_reorder, in a setting that a savepoint rolls back with
-- the row. A transaction's first queues the check. None is needed above READ COMMITTED,
-- where the later of two writers of a row fails, nor after outbox_spare_order unless an
-- earlier row may yet move.
CREATE OR REPLACE FUNCTION @schema@.outbox_note_order(taken bigint, key text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    noted text := coalesce(current_setting('postern.order_' || to_hex(hashtext('@schema@')), true), '');
BEGIN
    RETURN CASE
        WHEN current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN taken
        WHEN noted = '' AND current_setting('postern.order_spared', true) = 'on' THEN taken
        WHEN set_config('postern.order_' || to_hex(hashtext('@schema@')),
            CASE WHEN octet_length(noted) < 4000 THEN noted ELSE @schema@.outbox_store_list(noted) END || taken::text || ',',
            true) <> '' AND noted = ''
        THEN @schema@.outbox_queue_check(taken, key)
        ELSE taken END;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_note_order TO PUBLIC;
