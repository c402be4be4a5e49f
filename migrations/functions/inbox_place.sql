-- A new place in a line: that of a higher version of the same aggregate, or the back.
CREATE OR REPLACE FUNCTION @schema@.inbox_place(p_consumer text, p_key text, p_aggregate text, p_version bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    place bigint;
BEGIN
    IF p_key IS NULL THEN
        RETURN NULL;
    ELSIF p_aggregate IS NOT NULL THEN
        -- Of this and inbox_hold, the second must see the versions that the first has placed.
        PERFORM pg_advisory_xact_lock_shared(@schema@.inbox_tail_lock_id(p_consumer, p_key));
    END IF;
    place := coalesce(@schema@.inbox_higher_place(p_consumer, p_key, p_aggregate, p_version),
        greatest(nextval('@schema@.inbox_line'), @schema@.inbox_tail(p_consumer, p_key) + 1));
    -- Lower places must commit first, or this message could be taken to lead. The lock
    -- is given back, since a batch would need one for each key.
    BEGIN
        PERFORM pg_advisory_xact_lock_shared(@schema@.inbox_tail_lock_id(p_consumer, p_key));
        RAISE no_data_found;
    EXCEPTION WHEN no_data_found THEN
        RETURN place;
    END;
END $$;
