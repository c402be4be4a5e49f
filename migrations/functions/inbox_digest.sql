-- 128 bits of SHA-256 over two names and some bytes.
CREATE OR REPLACE FUNCTION @schema@.inbox_digest(a text, b text, rest bytea DEFAULT '') RETURNS uuid
LANGUAGE sql STABLE AS $$
    SELECT encode(substr(sha256(convert_to(a, 'UTF8') || decode('00', 'hex') || convert_to(coalesce(b, ''), 'UTF8') || rest), 1, 16), 'hex')::uuid
$$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_digest TO PUBLIC;
