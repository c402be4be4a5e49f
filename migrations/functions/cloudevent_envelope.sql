-- Returns the attributes of an event in structured JSON mode, without the optional
-- ones that are unset, or an empty object for any other payload. PostgreSQL's own
-- errors would quote the payload.
CREATE OR REPLACE FUNCTION @schema@.cloudevent_envelope(payload bytea) RETURNS json
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most CONSTANT integer := 1000;
    members integer;
    attributes json;
BEGIN
    BEGIN
        SELECT count(*), json_object_agg(name, value ORDER BY key COLLATE "C") FILTER (WHERE
            CASE WHEN name IN ('specversion', 'id', 'source', 'type') THEN value IS NOT NULL
                 WHEN name IN ('eventversion', 'aggregateversion') THEN value NOT IN ('', '0')
                 ELSE name NOT IN ('data', 'data_base64') AND value <> '' END)
        INTO members, attributes
        FROM (SELECT * FROM json_each_text(convert_from(payload, 'UTF8')::json) LIMIT most + 1) m, lower(key COLLATE "C") name;
    EXCEPTION WHEN data_exception THEN
        RETURN '{}';
    END;
    IF members > most THEN
        RAISE invalid_parameter_value USING MESSAGE =
            format('postern: enqueue: the structured CloudEvent is over the limit of %s attributes', most);
    END IF;
    RETURN coalesce(attributes, '{}');
END $$;
GRANT EXECUTE ON FUNCTION @schema@.cloudevent_envelope TO PUBLIC;
