-- Records a version and releases what waited for it. The caller has the aggregate's lock.
CREATE OR REPLACE FUNCTION @schema@.inbox_advance(p_consumer text, p_aggregate text, p_version bigint, grace boolean)
RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO @schema@.inbox_version AS v VALUES (p_consumer, p_aggregate, p_version)
    ON CONFLICT (aggregate, consumer) DO UPDATE SET version = greatest(v.version, p_version),
        applied = nullif(greatest(coalesce(v.applied, v.version), p_version), greatest(v.version, p_version)),
        applied_before = coalesce(v.applied, v.version)
    WHERE coalesce(v.applied, v.version) < p_version OR v.applied_before IS DISTINCT FROM coalesce(v.applied, v.version);
    -- Other events of this version may be just behind, and the next would make them stale.
    UPDATE @schema@.inbox_parked
    SET early_since = NULL, last_error_code = NULL, last_error_message = NULL,
        next_attempt_at = clock_timestamp() + CASE WHEN grace THEN interval '1 s' ELSE '0' END
    WHERE aggregate = p_aggregate AND consumer = p_consumer AND early_since IS NOT NULL
      AND aggregate_version <= least(p_version::numeric + 1, 9223372036854775807)::bigint;
END $$;
