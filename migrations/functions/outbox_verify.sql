-- Raises unless this is a primary whose log still has the anchor: the newest row
-- that the caller has seen. Without it the database has gone backwards, and may
-- give out again positions that the caller has passed.
CREATE OR REPLACE FUNCTION @schema@.outbox_verify(anchor bigint, anchor_at timestamptz, high_water bigint) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    issued bigint;
BEGIN
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'the database is read-only';
    END IF;
    IF anchor > 0 AND NOT EXISTS (SELECT FROM @schema@.outbox WHERE position = anchor AND created_at = anchor_at) THEN
        IF NOT EXISTS (SELECT FROM @schema@.outbox_vacated WHERE position = anchor AND created_at = anchor_at) THEN
            RAISE SQLSTATE 'PO001' USING MESSAGE = 'the database has gone backwards';
        END IF;
    END IF;
    SELECT last_value - (NOT is_called)::integer INTO issued FROM @schema@.outbox_position;
    IF issued < greatest(anchor, high_water) THEN
        RAISE SQLSTATE 'PO002' USING MESSAGE = format(
            'the position sequence is at %s, behind the outbox at %s; the next enqueue mends that, or run SELECT setval(%L, %2$s)',
            issued, greatest(anchor, high_water), '@schema@.outbox_position');
    END IF;
END $$;
