-- Returns the attributes that name an event in structured JSON mode, or an empty
-- object for any other payload. PostgreSQL's own errors would quote the payload.
CREATE OR REPLACE FUNCTION @schema@.cloudevent_envelope(payload bytea) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(json_object_agg(lower(key COLLATE "C"), value ORDER BY key COLLATE "C"), '{}')
            FROM json_each_text(convert_from(payload, 'UTF8')::json)
            WHERE lower(key COLLATE "C") IN ('specversion', 'id', 'source', 'type') AND value IS NOT NULL);
EXCEPTION WHEN data_exception THEN
    RETURN '{}';
END $$;
GRANT EXECUTE ON FUNCTION @schema@.cloudevent_envelope TO PUBLIC;
