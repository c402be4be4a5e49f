-- Raises inbox_horizon and inbox_any_lineage to what this transaction sees, so before
-- any change of its own can commit.
CREATE OR REPLACE FUNCTION @schema@.inbox_summarize() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    PERFORM pg_advisory_xact_lock('@schema@.inbox_horizon'::regclass::oid::integer, 0);
    PERFORM setval('@schema@.inbox_horizon', greatest(pg_sequence_last_value('@schema@.inbox_horizon'), 2, (
        SELECT max(least(greatest(ceil(extract(epoch FROM deleted_until)), tombstones_until, 3), 1e15))::bigint FROM @schema@.inbox_cutoff)));
    PERFORM setval('@schema@.inbox_any_lineage', greatest(pg_sequence_last_value('@schema@.inbox_any_lineage'),
        2 + EXISTS (SELECT FROM @schema@.inbox_lineage)::integer));
    RAISE SQLSTATE 'PO000'; -- Frees the lock, as in outbox_raise_floor.
EXCEPTION WHEN SQLSTATE 'PO000' THEN
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_summarize TO PUBLIC;
