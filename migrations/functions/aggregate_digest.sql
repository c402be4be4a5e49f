-- 128 bits of SHA-256 over all that makes two versioned events the same; null without a
-- version. JSON keeps the fields apart, and decode gives its bytes as they are stored,
-- which convert_to may not do in an index. Its results must never change.
CREATE OR REPLACE FUNCTION @schema@.aggregate_digest(route text, event_type text, tenant text, aggregate_type text, id text, version bigint)
RETURNS uuid LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN version IS NOT NULL THEN encode(substr(sha256(decode(replace(
    json_object(ARRAY[route, event_type, coalesce(tenant, ''), coalesce(aggregate_type, ''), id, version::text])::text,
    chr(92), repeat(chr(92), 2)), 'escape')), 1, 16), 'hex')::uuid END;
GRANT EXECUTE ON FUNCTION @schema@.aggregate_digest TO PUBLIC;
