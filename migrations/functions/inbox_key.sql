-- Names a line and its lock: one source's key is not another's. The other functions
-- take this as p_key. The planner inlines it, to match the index inbox_parked_key.
CREATE OR REPLACE FUNCTION @schema@.inbox_key(source text, key text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$ SELECT source || E'\x1f' || key $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_key TO PUBLIC;
