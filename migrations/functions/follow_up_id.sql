-- The id of the next event of a type that SQL enqueues in a handler's transaction.
-- inbox_begin has set postern.cause: a causation id, a space, 12 hex digits of time,
-- then the rest of what the id takes from the incoming event and the consumer. How ids
-- are made must never change, or a replay after an upgrade would repeat its follow-ups.
CREATE OR REPLACE FUNCTION @schema@.follow_up_id(source text, event_type text) RETURNS text
LANGUAGE plpgsql STRICT AS $$
DECLARE
    cause text := regexp_replace(current_setting('postern.cause'), '^[^ ]* ', '');
    kind text := encode(sha256(convert_to(format('%s:%s%s:%s%s', length(cause), cause, length(source), source, event_type), 'UTF8')), 'hex');
    counts jsonb := nullif(current_setting('postern.counts', true), '');
    n bigint := coalesce((counts ->> kind)::bigint, 0) + 1;
    digest text := encode(sha256(convert_to(kind || n, 'UTF8')), 'hex');
BEGIN
    -- The consumer answers by naming each cause. WHEN OTHERS cannot hide this error.
    IF cause = 'batch' THEN
        RAISE assert_failure USING MESSAGE = 'postern: enqueue: the inbox has not said which message of its batch this follows';
    END IF;
    IF counts ->> 'cause' IS DISTINCT FROM cause THEN
        counts := jsonb_build_object('cause', cause);
    END IF;
    PERFORM set_config('postern.counts', (counts || jsonb_build_object(kind, n))::text, true);
    RETURN (left(cause, 12) || '7' || left(digest, 3) || translate(substr(digest, 4, 1), '01234567cdef', '89ab89ab89ab')
        || substr(digest, 5, 15))::uuid;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.follow_up_id TO PUBLIC;
