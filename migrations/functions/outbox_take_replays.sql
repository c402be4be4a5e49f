-- Gives a renamed route the events that await a replay under its former name, with
-- their requests. It takes only those that its own cursor has passed, which it will not
-- read again. One that it has a duplicate of stays behind, where status counts it.
CREATE OR REPLACE FUNCTION @schema@.outbox_take_replays(former text, name text, mark bigint, most integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT lease_until > clock_timestamp() FROM @schema@.outbox_checkpoint WHERE route = former ORDER BY n DESC LIMIT 1)
            OR EXISTS (SELECT FROM @schema@.outbox_pause WHERE route = former)
            OR EXISTS (SELECT FROM @schema@.outbox_cdc WHERE route = name) THEN
        RETURN;
    END IF;
    PERFORM @schema@.outbox_move(former, name, ARRAY(
        SELECT q.position FROM @schema@.outbox_request q JOIN @schema@.outbox o USING (position), @schema@.outbox_passed(name, mark, q.position) k
        WHERE q.route = former AND q.action = 'replay' AND k.passed AND NOT EXISTS (SELECT FROM @schema@.outbox_duplicates(
                name, o.id, o.event_type, o.tenant_id, o.aggregate_type, o.aggregate_id, o.aggregate_version) OFFSET 0)
        ORDER BY q.id LIMIT most FOR NO KEY UPDATE OF q, o SKIP LOCKED));
END $$;
