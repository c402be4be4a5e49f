-- Returns the name that a consumer's rows are under, which no rename changes
-- before the transaction ends. Where one is under way, it first copies what the
-- former name remembers of the given events.
CREATE OR REPLACE FUNCTION @schema@.inbox_enter(p_consumer text, sources text[], ids text[]) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    present text := p_consumer;
    l record;
    e @schema@.inbox_event;
    t @schema@.inbox_tombstone;
BEGIN
    LOOP
        PERFORM pg_advisory_xact_lock_shared(@schema@.inbox_lock_id(present, ''));
        SELECT successor, predecessor, held INTO l FROM @schema@.inbox_lineage WHERE consumer = present;
        EXIT WHEN l.successor IS NULL;
        present := l.successor;
    END LOOP;
    IF l.held THEN
        RAISE object_in_use USING MESSAGE = format('postern: the consumer %s is being renamed to %s; '
            'if that was interrupted, run `postern inbox rename` again', l.predecessor, present);
    END IF;
    -- An instance of format 1 looks for a pause only under the name that it knows, and stops
    -- wholly for that of a lane or tenant.
    IF present <> p_consumer AND EXISTS (SELECT FROM @schema@.inbox_pause WHERE consumer = present
        AND (lane = '' AND tenant = '' OR current_setting('postern.format', true) = '1')) THEN
        RAISE object_in_use USING MESSAGE = format('postern: the consumer %s is now %s, which is paused', p_consumer, present);
    END IF;
    IF l.predecessor IS NOT NULL THEN
        FOR i IN 1 .. coalesce(cardinality(ids), 0) LOOP
            SELECT * INTO e FROM @schema@.inbox_event
            WHERE event_id = ids[i] AND consumer = l.predecessor AND source_service = sources[i] FOR KEY SHARE;
            IF FOUND THEN
                e.consumer := present;
                INSERT INTO @schema@.inbox_event VALUES (e.*) ON CONFLICT DO NOTHING;
            END IF;
            SELECT * INTO t FROM @schema@.inbox_tombstone
            WHERE id_hash = @schema@.inbox_digest(sources[i], ids[i]) AND consumer = l.predecessor FOR KEY SHARE;
            IF FOUND THEN
                t.consumer := present;
                INSERT INTO @schema@.inbox_tombstone VALUES (t.*) ON CONFLICT DO NOTHING;
            END IF;
        END LOOP;
    END IF;
    RETURN present;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_enter TO PUBLIC;
