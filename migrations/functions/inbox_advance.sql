-- Records a version and releases what waited for it. The caller has the aggregate's lock.
CREATE OR REPLACE FUNCTION @schema@.inbox_advance(p_consumer text, p_aggregate text, p_version bigint, grace boolean)
RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    UPDATE @schema@.inbox_version v SET version = greatest(v.version, p_version),
        applied = nullif(greatest(coalesce(v.applied, v.version), p_version), greatest(v.version, p_version)),
        applied_before = coalesce(v.applied, v.version)
    WHERE ctid = (SELECT address FROM @schema@.inbox_latest(p_consumer, p_aggregate));
    IF NOT FOUND THEN
        INSERT INTO @schema@.inbox_version VALUES (p_consumer, p_aggregate, p_version);
    END IF;
    -- Other events of this version may be just behind, and the next would make them stale.
    -- No lower one waits, and an old snapshot keeps all their deleted rows in the index.
    UPDATE @schema@.inbox_parked
    SET early_since = NULL, last_error_code = NULL, last_error_message = NULL,
        next_attempt_at = clock_timestamp() + CASE WHEN grace THEN interval '1 s' ELSE '0' END
    WHERE aggregate = p_aggregate AND consumer = p_consumer AND (early_since IS NOT NULL) IS TRUE -- By the aggregate's index.
      AND aggregate_version BETWEEN p_version AND least(p_version::numeric + 1, 9223372036854775807)::bigint;
END $$;
