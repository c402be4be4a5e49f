CREATE OR REPLACE FUNCTION @schema@.inbox_lock_id(consumer text, key text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$ SELECT hashtextextended(key, hashtextextended(consumer, 0)) $$;
