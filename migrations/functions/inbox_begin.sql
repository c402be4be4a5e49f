-- Goes before a handler. sources and ids are arrays that name its messages, and
-- root is for follow_up_id, or null for a batch. Returns '' for a consumer without
-- a lineage, and otherwise JSON with its present name and each message's seed.
-- Setting postern.consumer spares the functions that follow a call of inbox_enter.
CREATE OR REPLACE FUNCTION @schema@.inbox_begin(p_consumer text, sources text, ids text, root text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    ignored text := pg_advisory_xact_lock_shared(@schema@.inbox_lock_id(p_consumer, ''));
    l record;
    seeds text[];
BEGIN
    SELECT original, successor, predecessor INTO l FROM @schema@.inbox_lineage WHERE consumer = p_consumer;
    IF l.successor IS NULL AND l.predecessor IS NULL THEN
        ignored := set_config('postern.consumer', p_consumer, true);
    ELSE
        p_consumer := @schema@.inbox_enter(p_consumer, NULL, NULL);
        SELECT original INTO l FROM @schema@.inbox_lineage WHERE consumer = p_consumer;
    END IF;
    IF NOT FOUND THEN
        ignored := set_config('postern.cause', coalesce(root || p_consumer, 'batch'), true);
        RETURN '';
    END IF;
    seeds := ARRAY(
        SELECT coalesce((SELECT seed FROM @schema@.inbox_seed
            WHERE consumer = p_consumer AND event_id = m.id AND source_service = m.source), l.original)
        FROM unnest(sources::text[], ids::text[]) WITH ORDINALITY m (source, id, n) ORDER BY n);
    ignored := set_config('postern.cause', coalesce(root || seeds[1], 'batch'), true);
    RETURN json_build_object('name', p_consumer, 'seeds', seeds);
END $$;
