-- Locks a key or an aggregate. The wait is bounded, so that the consumer can
-- tell a busy key from a silent server.
CREATE OR REPLACE FUNCTION @schema@.inbox_lock(p_consumer text, p_key text) RETURNS void
LANGUAGE plpgsql STRICT SET lock_timeout = '5s' AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(@schema@.inbox_lock_id(p_consumer, p_key));
END $$;
