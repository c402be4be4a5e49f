-- Whether a visible row is this transaction's, or a subtransaction's, as it must be if
-- its writer is still running. xmin lacks its epoch, which is that of the nearest full id
-- only for a recent row. The hour allows for a clock that is set back.
CREATE OR REPLACE FUNCTION @schema@.outbox_is_own(writer xid, created_at timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    mine bigint := pg_current_xact_id()::text;
BEGIN
    RETURN created_at > now() - interval '1 hour'
        AND pg_xact_status((mine + ((writer::text::bigint - mine + 2147483648) & 4294967295) - 2147483648)::text::xid8)
            IS NOT DISTINCT FROM 'in progress';
END $$;
