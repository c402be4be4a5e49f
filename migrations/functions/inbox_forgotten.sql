-- Says of an event that had no row whether retention may have deleted one: no row
-- if not, 'duplicate' if its tombstone matches, and else 'forgotten'. Ask in a
-- statement after the event's insert, which may have waited for that very delete.
-- The planner inlines it.
CREATE OR REPLACE FUNCTION @schema@.inbox_forgotten(p_consumer text, p_source text, p_id text, p_type text, p_tenant text,
    p_hash bytea, p_time timestamptz)
RETURNS SETOF text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN c.deleted_until >= p_time OR t.content_hash IS DISTINCT FROM @schema@.inbox_digest(p_type, p_tenant, p_hash)
                THEN 'forgotten' ELSE 'duplicate' END
    FROM @schema@.inbox_visible_cutoff c
    LEFT JOIN @schema@.inbox_visible_tombstone t ON t.id_hash = @schema@.inbox_digest(p_source, p_id) AND t.consumer = p_consumer
    WHERE c.consumer = p_consumer AND t.permitted_id IS NULL AND (c.deleted_until >= p_time OR t.content_hash IS NOT NULL
        -- A follow-up's id may have a time of zero.
        OR p_time IS NULL AND lower(p_id COLLATE "C") BETWEEN '00000001' AND c.last_id AND p_id LIKE '________-____-7___-____-____________')
$$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_forgotten TO PUBLIC;
