-- Says why receivers would refuse an event, or returns null. The Go writer has the
-- same rules; one test holds both to the SDK's.
CREATE OR REPLACE FUNCTION @schema@.cloudevent_problem(id text, source text, content_type text, headers jsonb)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    token     constant text := '[!#$%&''*+.0-9A-Z^_`a-z{|}~-]+';
    gap       constant text := '[[:space:]]*';
    parameter constant text := ';' || gap || '(' || token || ')' || gap || '=' || gap || '(' || token || E'|"(?:[^"\\\\\r\n]|\\\\.)*")' || gap;
    -- Unicode's white space, in UTF-8.
    blank     constant text := '^(0[9a-d]|20|c285|c2a0|e19a80|e2808[0-9a]|e280a[89f]|e2819f|e38080)*$';
    media     text COLLATE "C" := nullif(nullif(content_type, ''), 'application/json');
BEGIN
    IF encode(convert_to(id, 'UTF8'), 'hex') ~ blank THEN
        RETURN 'id is blank';
    ELSIF NOT @schema@.is_uri_reference(source) THEN
        RETURN 'source, by default the database''s name, is not a URI-reference, which CloudEvents requires; '
            'pass a name or a URL, such as "billing" or "//10.0.0.5:8080"';
    END IF;
    IF media IS NOT NULL THEN
        IF media !~ ('^' || gap || token || '(/' || token || ')?' || gap || '(' || parameter || ')*;?' || gap || '$') OR EXISTS (
            SELECT FROM regexp_matches(media, parameter, 'g') p GROUP BY lower(p[1]) HAVING count(DISTINCT btrim(p[2], '"')) > 1) THEN
            RETURN 'content_type is not a media type, such as "text/plain; charset=utf-8"';
        END IF;
    END IF;
    IF headers IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT CASE
            WHEN name !~ '^[a-z0-9]+$' THEN format('headers[%L] is a CloudEvents attribute, whose name may hold only letters and digits', min(key))
            WHEN count(DISTINCT value) > 1 THEN format('headers gives the CloudEvents attribute %L two values', name)
            WHEN name = 'dataschema' AND btrim(min(value)) <> '' AND NOT (
                btrim(min(value)) COLLATE "C" ~* '^[a-z][-a-z0-9+.]*:' AND @schema@.is_uri_reference(btrim(min(value))))
            THEN format('headers[%L] is not an absolute URI', min(key))
        END
        FROM jsonb_each_text(headers), substring(lower(key COLLATE "C") FROM '^(?:ce[_-]|cloudevents[_:])(.*)') name
        WHERE name IS NOT NULL GROUP BY name ORDER BY 1 LIMIT 1);
END $$;
GRANT EXECUTE ON FUNCTION @schema@.cloudevent_problem TO PUBLIC;
