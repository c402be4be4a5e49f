-- Returns the attributes of an event in structured JSON mode, without the optional
-- ones that are unset, or an empty object for any other payload. PostgreSQL's own
-- errors would quote the payload.
CREATE OR REPLACE FUNCTION @schema@.cloudevent_envelope(payload bytea) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(json_object_agg(name, value ORDER BY key COLLATE "C"), '{}')
            FROM json_each_text(convert_from(payload, 'UTF8')::json), lower(key COLLATE "C") name
            WHERE CASE WHEN name IN ('specversion', 'id', 'source', 'type') THEN value IS NOT NULL
                       WHEN name IN ('eventversion', 'aggregateversion') THEN value NOT IN ('', '0')
                       ELSE name NOT IN ('data', 'data_base64') AND value <> '' END);
EXCEPTION WHEN data_exception THEN
    RETURN '{}';
END $$;
GRANT EXECUTE ON FUNCTION @schema@.cloudevent_envelope TO PUBLIC;
