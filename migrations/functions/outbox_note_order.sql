-- Sees each new row, and is true for the first of a transaction whose order must be
-- checked at commit. From that one on it lists the keyed rows' positions, while
-- they are few, in a setting that a savepoint rolls back with them.
--
-- No check is needed above READ COMMITTED, where the later of two writers of a row
-- fails, nor for a version on its default key, which came from the aggregate's row.
CREATE OR REPLACE FUNCTION @schema@.outbox_note_order(taken bigint, key text, tenant text, aggregate text, version bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    noted text;
BEGIN
    IF key IS NULL OR version IS NOT NULL AND key = coalesce(tenant || ':' || aggregate, aggregate)
            AND coalesce(current_setting('postern.order_' || to_hex(hashtext('@schema@')), true), '') = '' THEN
        RETURN false;
    END IF;
    noted := coalesce(current_setting('postern.order_' || to_hex(hashtext('@schema@')), true), '');
    RETURN CASE
        WHEN current_setting('transaction_isolation') IN ('repeatable read', 'serializable') OR octet_length(noted) >= 8000 THEN false
        ELSE set_config('postern.order_' || to_hex(hashtext('@schema@')), noted || taken::text || ',', true) = taken::text || ',' END;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_note_order TO PUBLIC;
