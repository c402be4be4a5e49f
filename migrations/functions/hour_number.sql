-- The hours since 1970, rounded; -1 for null. Stored indexes hold its results, so they
-- must never change.
CREATE OR REPLACE FUNCTION @schema@.hour_number(at timestamptz) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce((date_part('epoch', at - timestamptz 'epoch') / 3600)::bigint, -1);
GRANT EXECUTE ON FUNCTION @schema@.hour_number TO PUBLIC;
