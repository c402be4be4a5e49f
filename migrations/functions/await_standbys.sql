-- Makes this transaction's commit wait until the synchronous standbys, if there are
-- any, have all that it has read. A commit whose own wait was cancelled is visible
-- before that, and a failover could undo it.
CREATE OR REPLACE FUNCTION @schema@.await_standbys() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('synchronous_standby_names') <> '' THEN
        IF current_setting('synchronous_commit') IN ('off', 'local') THEN
            PERFORM set_config('synchronous_commit', 'on', true);
        END IF;
        -- A warning is all that tells the caller of a cancelled wait.
        PERFORM set_config('client_min_messages', 'warning', true);
        PERFORM setval('@schema@.replication_barrier', 1);
    END IF;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.await_standbys TO PUBLIC;
