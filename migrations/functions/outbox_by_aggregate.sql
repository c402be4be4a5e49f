-- The log's rows of an aggregate id, or of one version of it. The planner inlines this,
-- and OFFSET 0 keeps it to the index outbox_aggregate.
CREATE OR REPLACE FUNCTION @schema@.outbox_by_aggregate(p_id text, p_version bigint DEFAULT NULL) RETURNS SETOF @schema@.outbox
LANGUAGE sql STABLE AS $$
    SELECT * FROM @schema@.outbox o
    WHERE @schema@.aggregate_key(o.aggregate_id, o.aggregate_version)
          BETWEEN @schema@.aggregate_key(p_id, p_version) AND @schema@.aggregate_key(p_id, coalesce(p_version, 65535))
      AND o.aggregate_id = p_id AND (p_version IS NULL OR o.aggregate_version = p_version) OFFSET 0
$$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_by_aggregate TO PUBLIC;
