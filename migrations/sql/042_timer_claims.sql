-- A relay may have sent these timers before there were claims. An outcome does not say so
-- for good, since a replay or a rename replaces it. The parked rows come last, because a
-- relay that claims one waits for this.
INSERT INTO @schema@.outbox_timer (position, claimed_at)
SELECT o.position, now() FROM (
    SELECT position FROM @schema@.outbox_outcome WHERE attempt_count > 0
    UNION ALL
    SELECT position FROM @schema@.outbox_parked
    WHERE status <> 'SCHEDULED' OR next_attempt_at <= now() OR attempt_count > 0 OR last_error_code IS NOT NULL
) p, LATERAL (SELECT position FROM @schema@.outbox WHERE position = p.position AND available_at > created_at OFFSET 0) o
ON CONFLICT DO NOTHING;

DO $$
DECLARE
    writer text;
BEGIN
    -- Whoever may enqueue may cancel.
    FOR writer IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END FROM pg_catalog.pg_class, aclexplode(relacl)
        WHERE oid = '@schema@.outbox'::regclass AND privilege_type = 'INSERT'
    LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', '@schema@.outbox_change_timer'::regproc, writer);
    END LOOP;
    -- These were left for the calls that were under way, and stay if something is bound to them.
    BEGIN
        DROP FUNCTION @schema@.enqueue_format1, @schema@.enqueue_row_format1;
    EXCEPTION WHEN dependent_objects_still_exist THEN NULL;
    END;
END $$;
