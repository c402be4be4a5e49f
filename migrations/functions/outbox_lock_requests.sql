-- Keeps those who add requests, and share the lock, apart from whoever takes events
-- from their route, until the transaction ends.
CREATE OR REPLACE FUNCTION @schema@.outbox_lock_requests(shared boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    id CONSTANT bigint := hashtextextended('requests', '@schema@.outbox_request'::regclass::oid::bigint);
BEGIN
    IF shared THEN
        PERFORM pg_advisory_xact_lock_shared(id);
    ELSE
        PERFORM pg_advisory_xact_lock(id);
    END IF;
END $$;
