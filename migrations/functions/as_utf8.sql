-- Returns what a caller meant by text that it sent in a session whose encoding is
-- not UTF8. Go sends UTF-8 whatever its session declares, and pgx declares the
-- database's own encoding. Bytes that are not UTF-8 do mean the declared one.
CREATE OR REPLACE FUNCTION @schema@.as_utf8(argument text) RETURNS text LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    IF argument COLLATE "C" !~ '[^[:ascii:]]' THEN
        RETURN argument;
    END IF;
    BEGIN
        RETURN convert_from(convert_to(argument, pg_client_encoding()), 'UTF8');
    EXCEPTION WHEN character_not_in_repertoire THEN
        RETURN argument;
    END;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.as_utf8 TO PUBLIC;
