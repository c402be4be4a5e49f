-- The rows of a route that have this id, or this type at this version of an aggregate:
-- those that the log's unique indexes would set against such an event. The planner inlines this.
CREATE OR REPLACE FUNCTION @schema@.outbox_duplicates(
    p_route text, p_id text, p_type text, p_tenant text, p_aggregate_type text, p_aggregate text, p_version bigint
) RETURNS SETOF bigint LANGUAGE sql STABLE AS $$
    (SELECT t.position FROM @schema@.outbox t WHERE t.route = p_route AND t.id = p_id OFFSET 0)
    UNION ALL
    (SELECT t.position FROM @schema@.outbox_by_aggregate(p_aggregate, p_version) t
     WHERE p_version IS NOT NULL AND t.route = p_route AND t.event_type = p_type
       AND coalesce(t.aggregate_type, '') = coalesce(p_aggregate_type, '') AND coalesce(t.tenant_id, '') = coalesce(p_tenant, '') OFFSET 0)
$$;
