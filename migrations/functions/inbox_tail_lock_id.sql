-- The lock that inbox_hold keeps from when it takes places in a line until it commits.
CREATE OR REPLACE FUNCTION @schema@.inbox_tail_lock_id(consumer text, key text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$ SELECT ~ @schema@.inbox_lock_id(consumer, key) $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_tail_lock_id TO PUBLIC;
