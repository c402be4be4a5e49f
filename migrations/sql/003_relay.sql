-- What the relay runs. Each call is one autocommit statement, so a frozen relay
-- holds no lock. The planner settings keep a plan that was made while a table was
-- tiny from scanning all of it later.

-- Raises unless this is a primary whose log still has the anchor: the newest row
-- that the caller has seen. Without it the database has gone backwards, and may
-- give out again positions that the caller has passed.
CREATE FUNCTION @schema@.outbox_verify(anchor bigint, anchor_at timestamptz, high_water bigint) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    issued bigint;
BEGIN
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'the database is read-only';
    END IF;
    IF anchor > 0 AND NOT EXISTS (SELECT FROM @schema@.outbox WHERE position = anchor AND created_at = anchor_at) THEN
        RAISE SQLSTATE 'PO001' USING MESSAGE = 'the database has gone backwards';
    END IF;
    SELECT last_value - (NOT is_called)::integer INTO issued FROM @schema@.outbox_position;
    IF issued < greatest(anchor, high_water) THEN
        RAISE SQLSTATE 'PO002' USING MESSAGE = format(
            'the position sequence is at %s, behind the outbox at %s; run SELECT setval(%L, %2$s), '
            'then replay the events enqueued since the sequence was reset',
            issued, greatest(anchor, high_water), '@schema@.outbox_position');
    END IF;
END $$;

-- Reads, in one snapshot and in position order, the first rows in the given gaps
-- and above high, and returns those of the given routes. A header comes first, in
-- a row's shape: position and created_at are the log's newest row's, id is the
-- snapshot, and payload lists the positions found, those of other routes too.
-- With streamed, the caller's own statement selects the rows above high, which
-- spares a large page the copy that a function makes of its result.
CREATE FUNCTION @schema@.outbox_read(
    routes text[], firsts bigint[], lasts bigint[], high bigint, most integer,
    anchors bigint[], anchors_at timestamptz[], streamed boolean
) RETURNS SETOF @schema@.outbox LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET work_mem = '32MB' AS $$
DECLARE
    header @schema@.outbox;
    late   bigint[] := '{}';
    fresh  bigint[] := '{}';
BEGIN
    FOR i IN 1 .. cardinality(anchors) LOOP
        PERFORM @schema@.outbox_verify(anchors[i], anchors_at[i], high);
    END LOOP;
    SELECT position, created_at INTO header.position, header.created_at
    FROM @schema@.outbox ORDER BY position DESC LIMIT 1;
    IF cardinality(firsts) > 0 THEN
        late := ARRAY(
            SELECT o.position FROM unnest(firsts, lasts) WITH ORDINALITY g (first, last, n), LATERAL (
                SELECT position FROM @schema@.outbox WHERE position BETWEEN g.first AND g.last ORDER BY position LIMIT most
            ) o ORDER BY g.n, o.position LIMIT most);
    END IF;
    IF header.position > high THEN
        fresh := ARRAY(
            SELECT position FROM @schema@.outbox WHERE position > high ORDER BY position LIMIT most - cardinality(late));
    END IF;
    header.id := pg_current_snapshot()::text;
    header.payload := array_send(late || fresh);
    RETURN NEXT header;
    -- IS TRUE keeps the planner from the index on route.
    IF cardinality(late) > 0 THEN
        RETURN QUERY SELECT * FROM @schema@.outbox
        WHERE position = ANY (late) AND (route = ANY (routes)) IS TRUE ORDER BY position;
    END IF;
    IF cardinality(fresh) > 0 AND NOT streamed THEN
        RETURN QUERY SELECT * FROM @schema@.outbox
        WHERE position > high AND position <= fresh[cardinality(fresh)] AND (route = ANY (routes)) IS TRUE ORDER BY position;
    END IF;
END $$;

CREATE FUNCTION @schema@.outbox_fetch(positions bigint[], anchor bigint, anchor_at timestamptz)
RETURNS SETOF @schema@.outbox LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET work_mem = '32MB' AS $$
BEGIN
    PERFORM @schema@.outbox_verify(anchor, anchor_at, 0);
    RETURN QUERY SELECT * FROM @schema@.outbox WHERE position = ANY (positions);
END $$;

-- Lists the transactions that may own a position given out before this call: each
-- has locked the sequence until it ends. PREPARE takes the pid off a transaction's
-- locks one at a time, so they are matched by virtual id; prepared ones all count.
CREATE FUNCTION @schema@.outbox_suspects(OUT snapshot text, OUT xids bigint[])
LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    PERFORM @schema@.outbox_verify(0, NULL, 0);
    WITH locks AS MATERIALIZED (SELECT * FROM pg_locks)
    SELECT pg_current_snapshot()::text, ARRAY(
        SELECT transactionid::text::bigint FROM locks
        WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND (pid IS NULL OR virtualtransaction IN (
            SELECT virtualtransaction FROM locks
            WHERE relation = '@schema@.outbox_position'::regclass AND mode = 'RowExclusiveLock')))
    INTO snapshot, xids;
END $$;

-- Everything that a new holder starts from, in one snapshot.
CREATE FUNCTION @schema@.outbox_load(
    name text, OUT n bigint, OUT token bigint, OUT holder text, OUT high_water bigint, OUT last_line bigint,
    OUT anchor bigint, OUT anchor_at timestamptz, OUT firsts bigint[], OUT lasts bigint[],
    OUT blocked text[], OUT freed text[]
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF (SELECT seqcache FROM pg_sequence WHERE seqrelid = '@schema@.outbox_position'::regclass) <> 1 THEN
        RAISE SQLSTATE 'PO003' USING MESSAGE = format(
            'the position sequence has a cache, which breaks order; run ALTER SEQUENCE %s CACHE 1', '@schema@.outbox_position');
    END IF;
    SELECT c.n, c.token, c.holder, c.high_water, c.last_line INTO n, token, holder, high_water, last_line
    FROM @schema@.outbox_checkpoint c WHERE c.route = name ORDER BY c.n DESC LIMIT 1;
    SELECT position, created_at INTO anchor, anchor_at FROM @schema@.outbox ORDER BY position DESC LIMIT 1;
    PERFORM @schema@.outbox_verify(anchor, anchor_at, high_water);
    SELECT array_agg(first), array_agg(last) INTO firsts, lasts FROM @schema@.outbox_gap WHERE route = name;
    SELECT array_agg(partition_key) FILTER (WHERE status <> 'HELD'), array_agg(partition_key) FILTER (WHERE status = 'HELD')
    INTO blocked, freed FROM (
        SELECT DISTINCT ON (partition_key) partition_key, status FROM @schema@.outbox_parked
        WHERE route = name AND line IS NOT NULL ORDER BY partition_key, line) heads;
END $$;

-- The parked rows that are due, apart from the busy ones, and then the first that
-- is not, to say how long to wait.
CREATE FUNCTION @schema@.outbox_due(name text, busy bigint[], most integer)
RETURNS SETOF @schema@.outbox_parked LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET work_mem = '32MB' AS $$
BEGIN
    RETURN QUERY SELECT * FROM @schema@.outbox_parked
    WHERE route = name AND next_attempt_at <= now() AND position NOT IN (SELECT unnest(busy))
    ORDER BY next_attempt_at, position LIMIT most;
    RETURN QUERY SELECT * FROM @schema@.outbox_parked
    WHERE route = name AND next_attempt_at > now() ORDER BY next_attempt_at LIMIT 1;
END $$;

-- The first rows of each key's line.
CREATE FUNCTION @schema@.outbox_lines(name text, keys text[], most integer)
RETURNS SETOF @schema@.outbox_parked LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET work_mem = '32MB' AS $$
BEGIN
    RETURN QUERY SELECT p.* FROM unnest(keys) k, LATERAL (
        SELECT * FROM @schema@.outbox_parked
        WHERE route = name AND partition_key = k COLLATE "C" AND line IS NOT NULL ORDER BY line LIMIT most
    ) p ORDER BY p.line;
END $$;

-- Carries out a route's oldest requests. One about a row that the holder is busy
-- with waits. freed lists the keys whose blocker was discarded.
CREATE FUNCTION @schema@.outbox_obey(name text, high_water bigint, busy bigint[], OUT freed text[], OUT more boolean)
LANGUAGE plpgsql SET enable_hashjoin = off SET enable_mergejoin = off SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    most  CONSTANT integer := 2000;
    taken @schema@.outbox_request[];
BEGIN
    WITH gone AS (
        DELETE FROM @schema@.outbox_request q WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM @schema@.outbox_request
            WHERE route = name AND (action = 'replay' OR position NOT IN (SELECT unnest(busy)))
            ORDER BY id LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING q)
    SELECT array_agg(q), count(*) = most INTO taken, more FROM gone;
    IF taken IS NULL THEN
        RETURN;
    END IF;

    UPDATE @schema@.outbox_parked p
    SET status = replace(p.status, 'DEAD', 'FAILED'), next_attempt_at = r.due_at, updated_at = clock_timestamp()
    FROM unnest(taken) r
    WHERE r.action = 'retry' AND p.position = r.position AND (p.status <> 'HELD' AND p.route = name) IS TRUE;

    WITH gone AS (
        DELETE FROM @schema@.outbox_parked p USING unnest(taken) r
        WHERE r.action = 'discard' AND p.position = r.position AND (p.route = name) IS TRUE
        RETURNING p.*, r.operation_id
    ), recorded AS (
        INSERT INTO @schema@.outbox_outcome (position, discarded_by, attempt_count, last_error_code, last_error_message)
        SELECT position, operation_id, attempt_count, last_error_code, last_error_message FROM gone
        ON CONFLICT (position) DO UPDATE SET settled_at = excluded.settled_at, discarded_by = excluded.discarded_by)
    SELECT array_agg(partition_key) INTO freed FROM gone WHERE line IS NOT NULL AND status <> 'HELD';

    INSERT INTO @schema@.outbox_parked (position, route, partition_key, status, next_attempt_at)
    SELECT o.position, o.route, o.partition_key, 'SCHEDULED', r.due_at
    FROM unnest(taken) r, LATERAL (SELECT * FROM @schema@.outbox WHERE position = r.position OFFSET 0) o
    WHERE r.action = 'replay' AND o.route = name AND r.position <= high_water AND r.position > coalesce((
        SELECT last FROM @schema@.outbox_gap WHERE route = name AND first <= r.position ORDER BY first DESC LIMIT 1), 0)
    ON CONFLICT DO NOTHING;
END $$;

-- Of a route's old checkpoints from number since on, keeps the last of each minute
-- that moved the mark, and none from before the log's oldest row. Returns the next since.
CREATE FUNCTION @schema@.outbox_thin(name text, since bigint, latest bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    cut  CONSTANT timestamptz := date_trunc('minute', now() - interval '1 minute');
    kept bigint[];
BEGIN
    kept := ARRAY(
        SELECT min(n) FROM (
            SELECT max(n) AS n, max(high_water) AS high_water FROM @schema@.outbox_checkpoint
            WHERE route = name AND n >= since AND n < latest AND created_at < cut GROUP BY date_trunc('minute', created_at)
        ) minutes GROUP BY high_water ORDER BY 1);
    DELETE FROM @schema@.outbox_checkpoint
    WHERE route = name AND n >= since AND n < latest AND created_at < cut AND n NOT IN (SELECT unnest(kept));
    DELETE FROM @schema@.outbox_checkpoint
    WHERE route = name AND high_water < (SELECT min(position) FROM @schema@.outbox) AND n + 0 < latest AND created_at < cut;
    RETURN coalesce(kept[cardinality(kept)], since);
END $$;

-- Appends a checkpoint with its changes, if the route's latest is the caller's
-- (previous, previous_token) and nobody else holds the lease. A lease of zero releases it.
CREATE FUNCTION @schema@.outbox_append(
    name text, previous bigint, previous_token bigint, new_token bigint, instance text, lease interval,
    mark bigint, lines bigint, flying int8multirange, trouble text, anchor bigint, anchor_at timestamptz,
    closed bigint[], firsts bigint[], lasts bigint[], parks json, delivered bigint[], late bigint[],
    obey boolean, busy bigint[], INOUT thinned bigint, OUT freed text[], OUT more boolean, OUT contended boolean
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET work_mem = '32MB' AS $$
DECLARE
    latest @schema@.outbox_checkpoint;
BEGIN
    PERFORM @schema@.outbox_verify(anchor, anchor_at, mark);
    SELECT * INTO latest FROM @schema@.outbox_checkpoint WHERE route = name ORDER BY n DESC LIMIT 1;
    INSERT INTO @schema@.outbox_checkpoint (route, n, token, holder, lease_until, high_water, last_line, in_flight, outage)
    SELECT name, previous + 1, new_token, CASE WHEN lease > '0' THEN instance END, clock_timestamp() + lease,
           mark, lines, flying, nullif(trouble, '')
    WHERE coalesce(latest.n, 0) = previous AND coalesce(latest.token, 0) = previous_token
      AND (coalesce(latest.holder, instance) = instance OR latest.lease_until <= clock_timestamp())
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RAISE SQLSTATE 'PO004' USING MESSAGE = 'another relay has the lease';
    END IF;

    IF cardinality(closed) > 0 THEN
        DELETE FROM @schema@.outbox_gap WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM @schema@.outbox_gap WHERE route = name AND first = c) FROM unnest(closed) c));
    END IF;
    IF cardinality(firsts) > 0 THEN
        INSERT INTO @schema@.outbox_gap (route, first, last) SELECT name, * FROM unnest(firsts, lasts);
    END IF;
    IF parks IS NOT NULL THEN
        INSERT INTO @schema@.outbox_parked AS old (
            position, route, partition_key, status, line, attempt_count, next_attempt_at, last_error_code, last_error_message)
        SELECT p.position, name, (SELECT o.partition_key FROM @schema@.outbox o WHERE o.position = p.position),
               p.status, p.line, coalesce(p.attempts, 0),
               coalesce(p.until, clock_timestamp() + p.wait / 1000 * interval '1 microsecond'), p.code, p.message
        FROM json_to_recordset(parks) AS p (
            position bigint, status text, line bigint, attempts integer, until timestamptz, wait bigint, code text, message text)
        ON CONFLICT (position) DO UPDATE SET
            status = excluded.status, line = excluded.line, attempt_count = excluded.attempt_count,
            next_attempt_at = excluded.next_attempt_at, updated_at = excluded.updated_at,
            last_error_code = coalesce(excluded.last_error_code, old.last_error_code),
            last_error_message = coalesce(excluded.last_error_message, old.last_error_message);
    END IF;
    IF cardinality(delivered) > 0 THEN
        WITH gone AS (DELETE FROM @schema@.outbox_parked WHERE position = ANY (delivered) RETURNING *)
        INSERT INTO @schema@.outbox_outcome (position, attempt_count, last_error_code, last_error_message)
        SELECT position, attempt_count + 1, last_error_code, last_error_message FROM gone
        ON CONFLICT (position) DO UPDATE SET
            settled_at = excluded.settled_at, discarded_by = NULL, attempt_count = excluded.attempt_count,
            last_error_code = excluded.last_error_code, last_error_message = excluded.last_error_message;
    END IF;
    IF cardinality(late) > 0 THEN
        INSERT INTO @schema@.outbox_outcome (position, attempt_count) SELECT unnest(late), 1 ON CONFLICT DO NOTHING;
    END IF;

    IF obey THEN
        SELECT * INTO freed, more FROM @schema@.outbox_obey(name, mark, busy);
        contended := EXISTS (SELECT FROM @schema@.outbox_request WHERE position = ANY (busy) AND action = 'discard');
    END IF;
    IF thinned IS NOT NULL THEN
        thinned := @schema@.outbox_thin(name, thinned, previous + 1);
    END IF;
END $$;

-- Says that an instance is alive, and returns each route that a live one serves.
CREATE FUNCTION @schema@.relay_survey(instance text, serves text[], lifetime interval)
RETURNS TABLE (name text, candidates text[], holder text, paused boolean, requested boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    PERFORM @schema@.outbox_verify(0, NULL, 0);
    IF NOT EXISTS (SELECT FROM @schema@.relay_instance WHERE id = instance AND seen_at > now() - lifetime / 3) THEN
        INSERT INTO @schema@.relay_instance (id, routes, seen_at) VALUES (instance, serves, now())
        ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at;
        DELETE FROM @schema@.relay_instance WHERE id IN (
            SELECT id FROM @schema@.relay_instance WHERE seen_at < now() - 10 * lifetime FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN QUERY
    SELECT s.route, s.ids, CASE WHEN c.lease_until > now() THEN c.holder END,
           EXISTS (SELECT FROM @schema@.outbox_pause p WHERE p.route = s.route COLLATE "C"),
           (SELECT min(q.id) FROM @schema@.outbox_request q WHERE q.route = s.route COLLATE "C") IS NOT NULL
    FROM (
        SELECT r AS route, array_agg(i.id ORDER BY i.id) AS ids FROM @schema@.relay_instance i, unnest(i.routes) r
        WHERE i.seen_at > now() - lifetime GROUP BY r
    ) s LEFT JOIN LATERAL (
        SELECT k.holder, k.lease_until FROM @schema@.outbox_checkpoint k
        WHERE k.route = s.route COLLATE "C" ORDER BY k.n DESC LIMIT 1
    ) c ON true ORDER BY s.route;
END $$;
