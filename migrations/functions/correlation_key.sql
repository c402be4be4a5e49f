-- Where an index keeps a correlation id: under its row's era, so that inserts touch only
-- the newest era's pages, and retention frees the oldest's. A search probes every era.
-- Keys may collide. Stored indexes hold its results, so they must never change.
CREATE OR REPLACE FUNCTION @schema@.correlation_key(era bigint, id text) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (era << 32) | (hashtextextended(id, 0) & x'ffffffff'::bigint);
GRANT EXECUTE ON FUNCTION @schema@.correlation_key TO PUBLIC;
