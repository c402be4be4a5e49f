-- Takes what Go's url.Parse does, since the CloudEvents SDK asks no more of a source.
CREATE OR REPLACE FUNCTION @schema@.is_uri_reference(uri text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    scheme     constant text := '[a-z][-a-z0-9+.]*:';
    bad_escape constant text := '%(?![0-9a-f]{2})';
    host_char  constant text := '([]!"$&''()*+,.0-9;<=>_a-z~-]|[^ -~]|%25|%[89a-f][0-9a-f])';
    whole      text COLLATE "C" := lower(uri COLLATE "C");
    head       text COLLATE "C" := split_part(whole, '#', 1);
    path       text COLLATE "C" := split_part(head, '?', 1);
    authority  text COLLATE "C" := substring(path FROM '^(?:' || scheme || ')?//([^/]*)');
BEGIN
    IF whole IN ('', '#', '//', '//#') OR head ~ ('[' || chr(1) || '-' || chr(31) || chr(127) || ']')
        OR substr(whole, length(head) + 1) ~ bad_escape THEN
        RETURN false;
    ELSIF path ~ ('^' || scheme || '($|[^/])') THEN -- such as a URN
        RETURN true;
    ELSIF authority LIKE '%[%' THEN
        BEGIN
            PERFORM substring(authority FROM '[[]([^]%]*)')::inet;
        EXCEPTION WHEN invalid_text_representation THEN
            RETURN false;
        END;
    END IF;
    RETURN path !~ bad_escape AND (path ~ ('^' || scheme) OR path !~ '^[^/]*:') AND coalesce(authority ~ (
        '^([!$%&''()*+,.0-9:;=@_a-z~-]*@)?([[][0-9a-f.]*:[0-9a-f:.]*(%25[^][@]+)?[]](:[0-9]*)?|' || host_char || '*' ||
        CASE WHEN path ~ '^https?:' THEN '(:[0-9]*)?' ELSE '((:' || host_char || '*)*:[0-9]*)?' END || ')$'), true);
END $$;
GRANT EXECUTE ON FUNCTION @schema@.is_uri_reference TO PUBLIC;
