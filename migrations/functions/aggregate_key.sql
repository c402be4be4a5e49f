-- Where the index outbox_aggregate keeps a version of an aggregate: 16 bits for the id's
-- stem, 32 for the id and the last 16 of the version. Ids that grow, such as numbers and
-- UUIDv7, share a stem with their neighbours, and so share pages. Keys may collide.
-- Stored indexes hold its results, so they must never change.
CREATE OR REPLACE FUNCTION @schema@.aggregate_key(id text, version bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (hashtextextended(left(left(id, -3), 8), 0) << 48) | (hashtextextended(id, 0) & x'ffffffff0000'::bigint) | (coalesce(version, 0) & 65535::bigint);
GRANT EXECUTE ON FUNCTION @schema@.aggregate_key TO PUBLIC;
