-- Every function, as it is now. Whatever an older release calls keeps its
-- signature, and needs no right beyond that release's grants.
--
-- The relay's are each one autocommit statement, so a frozen relay holds no lock.
-- The inbox's are VOLATILE and run under READ COMMITTED, so each statement after a
-- lock sees what the lock's last holder wrote. Planner settings keep a plan that
-- was made while a table was tiny from scanning all of it later.

-- These gain an optional argument, which takes new functions.
ALTER FUNCTION @schema@.enqueue RENAME TO enqueue_format1;
ALTER FUNCTION @schema@.enqueue_row RENAME TO enqueue_row_format1;

@functions@

-- Those who could call the old ones can call the new, and nobody else.
DO $$
DECLARE
    f record;
BEGIN
    REVOKE ALL ON FUNCTION @schema@.enqueue, @schema@.enqueue_row FROM PUBLIC;
    FOR f IN
        SELECT successor, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS caller
        FROM (VALUES ('@schema@.enqueue_format1'::regproc, '@schema@.enqueue'::regproc),
                     ('@schema@.enqueue_row_format1', '@schema@.enqueue_row')) pair (former, successor)
        JOIN pg_catalog.pg_proc p ON p.oid = former, aclexplode(coalesce(proacl, acldefault('f', proowner)))
    LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', f.successor, f.caller);
    END LOOP;
END $$;

-- The new tables' triggers come with the functions that begin to write there.
CREATE CONSTRAINT TRIGGER outbox_order AFTER INSERT OR DELETE ON @schema@.outbox_order_check
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION @schema@.outbox_keep_order();

-- These fire for logical replication too.
CREATE TRIGGER inbox_summary AFTER INSERT OR UPDATE ON @schema@.inbox_cutoff FOR EACH ROW EXECUTE FUNCTION @schema@.inbox_keep_summary();
CREATE TRIGGER inbox_summary AFTER INSERT ON @schema@.inbox_lineage FOR EACH ROW EXECUTE FUNCTION @schema@.inbox_keep_summary();
ALTER TABLE @schema@.inbox_cutoff ENABLE ALWAYS TRIGGER inbox_summary;
ALTER TABLE @schema@.inbox_lineage ENABLE ALWAYS TRIGGER inbox_summary;
