-- Records what a delete makes the consumers forget, in its own transaction.
CREATE OR REPLACE FUNCTION @schema@.inbox_record_deletion() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
DECLARE
    by_hand boolean := current_query() !~ '^WITH (given|args) AS [(]SELECT ';
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        DELETE FROM @schema@.inbox_event WHERE processed_at IS NOT NULL;
        RETURN NULL;
    END IF;
    -- A row that is unfinished, or that admission takes back, stands for no effect.
    IF NOT EXISTS (SELECT FROM deleted WHERE processed_at <> now()) THEN
        RETURN NULL;
    END IF;
    DELETE FROM @schema@.inbox_discarded k USING deleted d
    WHERE d.status = 'DISCARDED' AND (k.event_id, k.consumer, k.source_service) = (d.event_id, d.consumer, d.source_service);

    -- `postern inbox forget` says what it is; that of format 1 is known by its statement.
    IF current_setting('postern.forget', true) = 'on'
            OR current_query() LIKE 'DELETE FROM %.inbox\_event p WHERE p.processed\_at IS NOT NULL AND (p.event\_id, %' THEN
        INSERT INTO @schema@.inbox_tombstone AS t (consumer, id_hash, permitted_id, history)
        SELECT consumer, @schema@.inbox_digest(source_service, event_id), event_id,
               jsonb_build_object('what', 'received', 'at', received_at) || coalesce(@schema@.history_erase(history), '[]')
               || jsonb_build_object('what', lower(status), 'at', processed_at)
        FROM deleted
        ON CONFLICT (id_hash, consumer) DO UPDATE
        SET content_hash = NULL, permitted_id = excluded.permitted_id, history = @schema@.history_add(t.history, excluded.history);
        RETURN NULL;
    END IF;

    -- The cutoff alone answers for a row whose time is fixed, past, and close to its
    -- arrival. One that came later may have been delayed by a sender that did not say
    -- so, and a replay would. No row moves the cutoff into the future. Nor does one
    -- move it that was picked by hand from among older rows, which would park a backlog.
    WITH oldest AS MATERIALIZED (
        SELECT consumer, (SELECT min(processed_at) FROM @schema@.inbox_event e WHERE e.consumer = d.consumer) AS remaining
        FROM deleted d WHERE by_hand GROUP BY consumer
    ), judged AS (
        SELECT *, @schema@.inbox_digest(source_service, event_id) AS id_hash,
               coalesce(time_fixed AND event_time BETWEEN received_at - interval '1 minute' AND now(), false) AS dated,
               coalesce(processed_at >= remaining, false) AS picked
        FROM deleted LEFT JOIN oldest USING (consumer) WHERE processed_at <> now()
    ), tombstones AS (
        INSERT INTO @schema@.inbox_tombstone (consumer, id_hash, content_hash, id_as_sent)
        SELECT consumer, id_hash, @schema@.inbox_digest(event_type, tenant_id, payload_hash),
               (broker = 'webhook' AND topic IS NOT NULL) IS TRUE
        FROM judged j
        WHERE NOT dated OR picked OR (SELECT true FROM @schema@.inbox_tombstone t WHERE (t.id_hash, t.consumer) = (j.id_hash, j.consumer))
        ON CONFLICT (id_hash, consumer) DO UPDATE SET content_hash = excluded.content_hash, id_as_sent = excluded.id_as_sent,
            permitted_id = NULL, history = NULL
    )
    INSERT INTO @schema@.inbox_cutoff AS c (consumer, deleted_until, last_id, tombstones_until)
    SELECT consumer, max(CASE WHEN picked THEN '-infinity'
                              WHEN dated THEN greatest(event_time, received_at)
                              WHEN event_time <= now() THEN event_time ELSE received_at END),
           max(lower(event_id)) FILTER (WHERE dated AND NOT picked),
           max(CASE WHEN event_id ~* '^[0-9a-f]{8}-[0-9a-f]{4}-7' THEN ('x' || left(event_id, 8) || substr(event_id, 10, 4))::bit(48)::bigint END) / 1000 + 61
    FROM judged GROUP BY 1 ORDER BY 1
    ON CONFLICT (consumer) DO UPDATE
    SET deleted_until = greatest(c.deleted_until, excluded.deleted_until), last_id = greatest(c.last_id, excluded.last_id),
        tombstones_until = greatest(c.tombstones_until, excluded.tombstones_until);
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION @schema@.inbox_record_deletion FROM PUBLIC;
