-- Lists those of some parked messages that are due, as JSON. Each that is HELD comes with
-- the next of its line, in runs of up to run_length. It stops at most rows.
CREATE OR REPLACE FUNCTION @schema@.inbox_runs(heads bigint[], run_length integer, most integer) RETURNS SETOF json
LANGUAGE plpgsql STRICT SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT json_build_object('Source', p.source_service, 'ID', p.event_id, 'Parked', p.id, 'Size', octet_length(p.payload),
        'Key', p.partition_key, 'Aggregate', p.aggregate, 'Tenant', p.tenant_id, 'Status', p.status, 'Code', p.last_error_code,
        'Topic', (SELECT topic FROM @schema@.inbox_event e
                  WHERE (e.event_id, e.consumer, e.source_service) = (p.event_id, p.consumer, p.source_service)))
    FROM unnest(heads) head (id),
        LATERAL (SELECT * FROM @schema@.inbox_parked WHERE id = head.id AND (next_attempt_at <= clock_timestamp()) IS TRUE OFFSET 0) h,
        LATERAL (SELECT h.* UNION ALL (
            SELECT * FROM @schema@.inbox_parked f
            WHERE h.status = 'HELD' AND f.consumer = h.consumer AND f.line >= h.line AND f.id <> h.id
              AND @schema@.inbox_key(f.source_service, f.partition_key) = @schema@.inbox_key(h.source_service, h.partition_key)
            ORDER BY f.line, f.aggregate_version, f.id LIMIT run_length - 1) OFFSET 0) p
    LIMIT most;
END $$;
