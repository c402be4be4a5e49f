-- The positions of the parked rows that are due and after a mark, apart from the busy ones,
-- and when to ask again. Every timer passes through here before it is sent, whatever the
-- relay's release, and is claimed. One that an open cancel or move has locked is passed over.
--
-- So are the rows that have expired, or that await a discard or a change: the holder asks
-- again once it has applied those. The result is small, so a frozen caller keeps no lock.
-- A call that gives up among such rows returns the mark from which to go on.
CREATE OR REPLACE FUNCTION @schema@.outbox_due_after(
    name text, mark_at timestamptz, mark_position bigint, busy bigint[], most integer,
    OUT due bigint[], OUT again timestamptz, OUT reached_at timestamptz, OUT reached bigint
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET work_mem = '32MB' AS $$
DECLARE
    -- Bounds the work of passing over rows.
    reach   CONSTANT integer := 20 * most;
    timers  bigint[] := '{}';
    refused bigint[];
    passed  boolean := false;
    seen    integer := 0;
    r       record;
BEGIN
    due := '{}';
    FOR r IN
        SELECT p.position, p.next_attempt_at, t.unclaimed, CASE
            WHEN p.expires_at <= now() OR EXISTS (
                SELECT FROM @schema@.outbox_request q
                WHERE q.position = p.position AND q.action = 'discard' AND (q.route = name) IS TRUE OFFSET 0) THEN false
            WHEN t.unclaimed IS NOT TRUE THEN true
            WHEN EXISTS (SELECT FROM @schema@.outbox_timer_change c WHERE c.route = name AND c.position = p.position OFFSET 0) THEN false
            ELSE EXISTS (SELECT FROM @schema@.outbox o WHERE o.position = p.position FOR NO KEY UPDATE SKIP LOCKED) END AS free
        FROM (
            SELECT position, next_attempt_at, expires_at FROM @schema@.outbox_parked
            WHERE route = name AND next_attempt_at <= now() AND (next_attempt_at, position) > (mark_at, mark_position)
                AND position NOT IN (SELECT unnest(busy))
            ORDER BY next_attempt_at, position LIMIT reach) p,
        LATERAL (
            SELECT o.available_at > o.created_at AND NOT EXISTS (
                SELECT FROM @schema@.outbox_timer t WHERE t.position = p.position AND t.claimed_at IS NOT NULL OFFSET 0) AS unclaimed
            FROM @schema@.outbox o WHERE o.position = p.position OFFSET 0) t
    LOOP
        seen := seen + 1;
        IF seen = reach THEN
            reached_at := r.next_attempt_at;
            reached := r.position;
        END IF;
        passed := passed OR NOT r.free;
        CONTINUE WHEN NOT r.free;
        due := due || r.position;
        IF r.unclaimed THEN
            timers := timers || r.position;
        END IF;
        EXIT WHEN cardinality(due) = most;
    END LOOP;
    IF timers <> '{}' THEN
        refused := @schema@.outbox_claim(name, timers);
    END IF;
    IF refused <> '{}' THEN
        due := ARRAY(SELECT p FROM unnest(due) p WHERE p NOT IN (SELECT unnest(refused)));
        passed := true;
    END IF;
    -- Nothing tells of a cancel that rolls back, so this is asked again, the later the longer it took.
    again := least(CASE WHEN passed THEN now() + greatest(interval '100 ms', 4 * (clock_timestamp() - now())) END,
        (SELECT min(next_attempt_at) FROM @schema@.outbox_parked WHERE route = name AND next_attempt_at > now()));
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_due_after TO PUBLIC;
