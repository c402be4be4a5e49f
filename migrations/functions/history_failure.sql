-- The step that a change of status adds to a history, in an array. It is null unless the change is a failure.
CREATE OR REPLACE FUNCTION @schema@.history_failure(status text, code text, message text, failed_at timestamptz) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN status IN ('FAILED', 'DEAD') AND coalesce(code, message) IS NOT NULL THEN jsonb_build_array(jsonb_strip_nulls(
        jsonb_build_object('what', lower(status), 'at', failed_at, 'code', code, 'message', message))) END
$$;
GRANT EXECUTE ON FUNCTION @schema@.history_failure TO PUBLIC;
