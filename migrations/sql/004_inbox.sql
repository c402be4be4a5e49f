-- The inbox: what each consumer has seen, and the messages in trouble.

-- One row per consumer and event. A row becomes PROCESSED only in the
-- transaction of its effect. An id, source or key that an index could not hold
-- is stored as its start, "#sha256:" and its digest. Deleting a row makes the
-- consumer forget the event; a foreign key keeps those that are parked.
CREATE TABLE @schema@.inbox_event (
    received_at      timestamptz NOT NULL DEFAULT now(),
    -- When it was finished; null while it is parked.
    processed_at     timestamptz,
    duplicate_count  bigint NOT NULL DEFAULT 0,
    broker_offset    bigint,
    broker_partition integer,
    attempt_count    integer NOT NULL DEFAULT 1,
    consumer         text COLLATE "C" NOT NULL,
    source_service   text COLLATE "C" NOT NULL,
    event_id         text COLLATE "C" NOT NULL,
    event_type       text NOT NULL,
    -- PROCESSED, SKIPPED, STALE or DISCARDED, or else as in inbox_parked.
    status           text NOT NULL,
    -- SHA-256.
    payload_hash     bytea NOT NULL,
    last_error       text,
    tenant_id        text COLLATE "C",
    aggregate_id     text COLLATE "C",
    correlation_id   text COLLATE "C",
    broker           text,
    topic            text,
    PRIMARY KEY (event_id, consumer, source_service)
);
CREATE INDEX inbox_event_processed ON @schema@.inbox_event (consumer, processed_at) WHERE processed_at IS NOT NULL;
CREATE INDEX inbox_event_correlation ON @schema@.inbox_event (correlation_id) WHERE correlation_id IS NOT NULL;

CREATE SEQUENCE @schema@.inbox_line;

-- Messages that are acknowledged but not finished. Change them only through the
-- functions below, which take the key's lock and keep inbox_event in step.
CREATE TABLE @schema@.inbox_parked (
    id                 bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    consumer           text COLLATE "C" NOT NULL,
    source_service     text COLLATE "C" NOT NULL,
    event_id           text COLLATE "C" NOT NULL,
    event_type         text NOT NULL,
    partition_key      text COLLATE "C",
    tenant_id          text COLLATE "C",
    aggregate_id       text COLLATE "C",
    -- As in inbox_version; null unless an order guard applies.
    aggregate          text COLLATE "C",
    aggregate_version  bigint,
    status             text NOT NULL CHECK (status IN ('FAILED', 'DEAD', 'HELD', 'SCHEDULED')),
    -- The place in its key's line; null without a key, and while SCHEDULED.
    line               bigint,
    -- Since when it has waited for the version before its own.
    early_since        timestamptz,
    attempt_count      integer NOT NULL DEFAULT 0,
    next_attempt_at    timestamptz,
    last_error_code    text,
    last_error_message text,
    parked_at          timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- The key, headers, properties and receipt, with %, NUL and bytes that are
    -- not UTF-8 percent-encoded.
    envelope           jsonb NOT NULL,
    payload            bytea,
    UNIQUE (event_id, consumer, source_service),
    FOREIGN KEY (event_id, consumer, source_service) REFERENCES @schema@.inbox_event
);
CREATE INDEX inbox_parked_line ON @schema@.inbox_parked (partition_key, consumer, line, aggregate_version, id) WHERE line IS NOT NULL;
CREATE INDEX inbox_parked_due ON @schema@.inbox_parked (consumer, next_attempt_at) WHERE next_attempt_at IS NOT NULL;
CREATE INDEX inbox_parked_aggregate ON @schema@.inbox_parked (aggregate, consumer, aggregate_version) WHERE aggregate IS NOT NULL;
CREATE INDEX inbox_parked_early ON @schema@.inbox_parked (consumer, last_error_code, early_since) WHERE early_since IS NOT NULL;

-- Messages that reused a known id for another payload. They were not handled.
CREATE TABLE @schema@.inbox_conflict (
    consumer       text COLLATE "C" NOT NULL,
    source_service text COLLATE "C" NOT NULL,
    event_id       text COLLATE "C" NOT NULL,
    payload_hash   bytea NOT NULL,
    event_type     text NOT NULL,
    tenant_id      text COLLATE "C",
    aggregate_id   text COLLATE "C",
    received_at    timestamptz NOT NULL DEFAULT now(),
    envelope       jsonb NOT NULL,
    payload        bytea,
    PRIMARY KEY (event_id, consumer, source_service, payload_hash)
);

-- The highest version handled, for consumers with an order guard.
CREATE TABLE @schema@.inbox_version (
    consumer  text COLLATE "C" NOT NULL,
    -- A JSON array: source, tenant, aggregate type, aggregate id.
    aggregate text COLLATE "C" NOT NULL,
    version   bigint NOT NULL,
    PRIMARY KEY (aggregate, consumer)
);

-- Messages whose handling has begun and not ended, kept only where a crash is
-- suspected. A row that outlives its process points at the cause.
CREATE TABLE @schema@.inbox_attempt (
    consumer       text COLLATE "C" NOT NULL,
    source_service text COLLATE "C" NOT NULL,
    event_id       text COLLATE "C" NOT NULL,
    crashes        integer NOT NULL DEFAULT 0,
    began_at       timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (event_id, consumer, source_service)
);

-- Each running instance renews seen_at every 10 seconds.
CREATE TABLE @schema@.inbox_consumer (
    consumer text COLLATE "C" PRIMARY KEY,
    seen_at  timestamptz NOT NULL
);

-- A consumer named here begins no message.
CREATE TABLE @schema@.inbox_pause (
    consumer     text COLLATE "C" PRIMARY KEY,
    operation_id bigint NOT NULL REFERENCES @schema@.operation
);

CREATE VIEW @schema@.inbox_progress AS
SELECT c.consumer, c.seen_at,
       (SELECT max(e.processed_at) FROM @schema@.inbox_event e WHERE e.consumer = c.consumer) AS last_processed_at,
       EXISTS (SELECT FROM @schema@.inbox_pause p WHERE p.consumer = c.consumer) AS paused
FROM @schema@.inbox_consumer c;

-- Messages that wait for a missing version; overdue after the consumer's GapTimeout.
CREATE VIEW @schema@.inbox_gap AS
SELECT p.id, p.consumer, p.source_service, p.event_id, p.tenant_id, p.aggregate::jsonb ->> 2 AS aggregate_type,
       p.aggregate_id, coalesce(v.version, 0) + 1 AS missing_version, p.aggregate_version AS waiting_version,
       p.early_since, p.last_error_code = 'version_gap' AS overdue
FROM @schema@.inbox_parked p
LEFT JOIN @schema@.inbox_version v USING (aggregate, consumer)
WHERE p.early_since IS NOT NULL;

-- What the functions need to know of a message.
CREATE TYPE @schema@.inbox_arrival AS (
    consumer text, source text, id text, type text, key text, hash bytea, tenant text, aggregate_id text,
    correlation text, broker text, topic text, broker_partition integer, broker_offset bigint,
    aggregate text, version bigint
);

-- The functions are VOLATILE and run under READ COMMITTED, so each statement
-- after a lock sees what the lock's last holder wrote. Sequential scans are off
-- because a plan made while a table was empty would be kept as it grows.
-- Plans are generic where a known argument would tempt the planner on each call.

CREATE FUNCTION @schema@.inbox_lock_id(consumer text, key text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$ SELECT hashtextextended(key, hashtextextended(consumer, 0)) $$;

-- Locks a key or an aggregate. The wait is bounded, so that the consumer can
-- tell a busy key from a silent server.
CREATE FUNCTION @schema@.inbox_lock(p_consumer text, p_key text) RETURNS void
LANGUAGE plpgsql STRICT SET lock_timeout = '5s' AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(@schema@.inbox_lock_id(p_consumer, p_key));
END $$;

-- Frees this transaction's locks if its client freezes or vanishes.
CREATE FUNCTION @schema@.inbox_limit_idle(milliseconds text) RETURNS text
LANGUAGE sql AS $$
    SELECT CASE current_setting('idle_in_transaction_session_timeout')
        WHEN '0' THEN set_config('idle_in_transaction_session_timeout', milliseconds, true) END
$$;

CREATE FUNCTION @schema@.inbox_head(p_consumer text, p_key text) RETURNS bigint
LANGUAGE plpgsql STRICT AS $$
BEGIN
    RETURN (SELECT id FROM @schema@.inbox_parked
            WHERE partition_key = p_key AND consumer = p_consumer AND line IS NOT NULL
            ORDER BY line, aggregate_version, id LIMIT 1);
END $$;

-- Whether a message must wait behind its key's line. A version passes the higher
-- ones of its own aggregate.
CREATE FUNCTION @schema@.inbox_blocked(m @schema@.inbox_arrival) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    head bigint := @schema@.inbox_head(m.consumer, m.key);
BEGIN
    IF head IS NULL OR m.aggregate IS NULL THEN
        RETURN head IS NOT NULL;
    END IF;
    RETURN NOT EXISTS (SELECT FROM @schema@.inbox_parked WHERE id = head AND aggregate = m.aggregate AND aggregate_version > m.version);
END $$;

-- Makes the head of a key's line due if only the line held it.
CREATE FUNCTION @schema@.inbox_wake(p_consumer text, p_key text) RETURNS void
LANGUAGE plpgsql STRICT AS $$
DECLARE
    head bigint := @schema@.inbox_head(p_consumer, p_key);
BEGIN
    UPDATE @schema@.inbox_parked SET next_attempt_at = now()
    WHERE id = head AND status = 'HELD' AND early_since IS NULL AND next_attempt_at IS NULL;
END $$;

-- Locks an aggregate and says whether a version is stale, early or fit to run.
CREATE FUNCTION @schema@.inbox_judge(p_consumer text, p_aggregate text, p_version bigint, skip_stale boolean, hold_early boolean)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    handled bigint;
BEGIN
    IF p_aggregate IS NULL THEN
        RETURN 'run';
    END IF;
    PERFORM @schema@.inbox_lock(p_consumer, p_aggregate);
    handled := coalesce((SELECT version FROM @schema@.inbox_version WHERE aggregate = p_aggregate AND consumer = p_consumer), 0);
    RETURN CASE WHEN skip_stale AND p_version < handled THEN 'stale'
                WHEN hold_early AND p_version - 1 > handled THEN 'early'
                ELSE 'run' END;
END $$;

-- Records a version and releases what waited for it. The caller has the aggregate's lock.
CREATE FUNCTION @schema@.inbox_advance(p_consumer text, p_aggregate text, p_version bigint, grace boolean)
RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO @schema@.inbox_version AS v VALUES (p_consumer, p_aggregate, p_version)
    ON CONFLICT (aggregate, consumer) DO UPDATE SET version = p_version WHERE v.version < p_version;
    -- Other events of this version may be just behind, and the next would make them stale.
    UPDATE @schema@.inbox_parked
    SET early_since = NULL, last_error_code = NULL, last_error_message = NULL,
        next_attempt_at = clock_timestamp() + CASE WHEN grace THEN interval '1 s' ELSE '0' END
    WHERE aggregate = p_aggregate AND consumer = p_consumer AND early_since IS NOT NULL
      AND aggregate_version <= least(p_version::numeric + 1, 9223372036854775807)::bigint;
END $$;

-- Counts a repeat, and returns 'duplicate' or 'conflict'; null for an unknown event.
CREATE FUNCTION @schema@.inbox_repeat(m @schema@.inbox_arrival) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    verdict text;
BEGIN
    UPDATE @schema@.inbox_event SET duplicate_count = duplicate_count + 1
    WHERE event_id = m.id AND consumer = m.consumer AND source_service = m.source
    RETURNING CASE WHEN payload_hash = m.hash THEN 'duplicate' ELSE 'conflict' END INTO verdict;
    RETURN verdict;
END $$;

-- Begins a message's transaction. After 'run' or 'stale' its row is written;
-- after 'held' the caller parks it. The others are those of inbox_repeat.
CREATE FUNCTION @schema@.inbox_admit(m @schema@.inbox_arrival, skip_stale boolean, hold_early boolean, idle text)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '5s' AS $$
DECLARE
    verdict text := 'run';
BEGIN
    idle := @schema@.inbox_limit_idle(idle);
    IF NOT pg_try_advisory_xact_lock(@schema@.inbox_lock_id(m.consumer, m.key)) THEN
        PERFORM @schema@.inbox_lock(m.consumer, m.key);
    END IF;
    IF m.aggregate IS NOT NULL THEN
        verdict := @schema@.inbox_judge(m.consumer, m.aggregate, m.version, skip_stale, hold_early);
        IF verdict = 'early' OR @schema@.inbox_blocked(m) THEN
            RETURN coalesce(@schema@.inbox_repeat(m), 'held');
        END IF;
    END IF;
    INSERT INTO @schema@.inbox_event (consumer, source_service, event_id, event_type, status, processed_at, payload_hash,
        tenant_id, aggregate_id, correlation_id, broker, topic, broker_partition, broker_offset)
    SELECT m.consumer, m.source, m.id, m.type, CASE verdict WHEN 'run' THEN 'PROCESSED' ELSE 'STALE' END, now(), m.hash,
        m.tenant, m.aggregate_id, m.correlation, m.broker, m.topic, m.broker_partition, m.broker_offset
    WHERE m.aggregate IS NOT NULL OR NOT EXISTS (
        SELECT FROM @schema@.inbox_parked WHERE partition_key = m.key AND consumer = m.consumer AND line IS NOT NULL)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN coalesce(@schema@.inbox_repeat(m), 'held');
    END IF;
    IF m.aggregate IS NOT NULL THEN
        PERFORM @schema@.inbox_advance(m.consumer, m.aggregate, m.version, skip_stale);
    END IF;
    RETURN verdict;
END $$;

CREATE FUNCTION @schema@.inbox_refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'a handler must not commit the inbox''s transaction';
END $$;

-- Begins a batch's transaction: takes its locks in order, then admits as a set
-- the messages that are given with an id, no two of which share one. Returns
-- the first letter of inbox_admit's verdict for each, and ? for the others.
CREATE FUNCTION @schema@.inbox_admit_batch(p_consumer text, batch @schema@.inbox_arrival[], idle text)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '5s' SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    verdicts text;
    refused integer;
BEGIN
    idle := @schema@.inbox_limit_idle(idle);
    -- A handler that committed would record its batch's later messages without
    -- their effects. This cursor runs, and fails, at any commit before CLOSE.
    EXECUTE format('DECLARE postern_batch NO SCROLL CURSOR WITH HOLD FOR SELECT %s()',
        '@schema@.inbox_refuse_commit'::regproc);
    PERFORM pg_advisory_xact_lock(id) FROM (
        SELECT DISTINCT @schema@.inbox_lock_id(p_consumer, name) AS id
        FROM unnest(batch) m, LATERAL (VALUES (m.key), (m.aggregate)) v (name) WHERE name IS NOT NULL ORDER BY 1) ids;
    WITH admitted AS (
        INSERT INTO @schema@.inbox_event (consumer, source_service, event_id, event_type, status, processed_at, payload_hash,
            tenant_id, aggregate_id, correlation_id, broker, topic, broker_partition, broker_offset)
        SELECT p_consumer, m.source, m.id, m.type, 'PROCESSED', now(), m.hash,
            m.tenant, m.aggregate_id, m.correlation, m.broker, m.topic, m.broker_partition, m.broker_offset
        FROM unnest(batch) m
        WHERE m.id IS NOT NULL AND (
            SELECT true FROM @schema@.inbox_parked
            WHERE partition_key = m.key AND consumer = p_consumer AND line IS NOT NULL LIMIT 1) IS NULL
        ORDER BY m.id COLLATE "C", m.source COLLATE "C"
        ON CONFLICT DO NOTHING
        RETURNING event_id, source_service
    )
    SELECT string_agg(CASE
        WHEN m.id IS NULL THEN '?'
        WHEN (m.id, m.source) IN (SELECT * FROM admitted) THEN 'r'
        ELSE 'x' END, '' ORDER BY m.ordinality)
    INTO verdicts FROM unnest(batch) WITH ORDINALITY m;
    LOOP
        refused := strpos(verdicts, 'x');
        EXIT WHEN refused = 0;
        verdicts := overlay(verdicts PLACING left(coalesce(@schema@.inbox_repeat(batch[refused]), 'held'), 1) FROM refused);
    END LOOP;
    RETURN verdicts;
END $$;

-- A new place in a key's line: the back, or that of the first higher version of
-- the same aggregate, before which the lower one sorts.
CREATE FUNCTION @schema@.inbox_place(p_consumer text, p_key text, p_aggregate text, p_version bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    place bigint;
BEGIN
    IF p_key IS NULL THEN
        RETURN NULL;
    ELSIF p_aggregate IS NOT NULL THEN
        SELECT line INTO place FROM @schema@.inbox_parked
        WHERE aggregate = p_aggregate AND consumer = p_consumer AND aggregate_version > p_version
          AND partition_key = p_key AND status <> 'SCHEDULED'
        ORDER BY aggregate_version, line LIMIT 1;
    END IF;
    RETURN coalesce(place, nextval('@schema@.inbox_line'));
END $$;

-- Gives a parked message a status, and the place in line that goes with it.
-- Returns false if it is parked no longer.
CREATE FUNCTION @schema@.inbox_set(p_id bigint, p_status text, wait interval, attempts integer, code text, message text)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    p record;
BEGIN
    PERFORM @schema@.inbox_lock(consumer, partition_key) FROM @schema@.inbox_parked WHERE id = p_id;
    UPDATE @schema@.inbox_parked SET
        status = p_status, next_attempt_at = clock_timestamp() + wait, attempt_count = attempt_count + attempts,
        early_since = CASE WHEN p_status = 'HELD' AND code = 'early_version' THEN clock_timestamp() END,
        last_error_code = coalesce(code, last_error_code), last_error_message = coalesce(message, last_error_message),
        line = CASE WHEN p_status <> 'SCHEDULED' THEN
            coalesce(line, @schema@.inbox_place(consumer, partition_key, aggregate, aggregate_version)) END
    WHERE id = p_id
    RETURNING consumer, source_service, event_id, partition_key, attempt_count, last_error_message INTO p;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE @schema@.inbox_event SET status = p_status, attempt_count = p.attempt_count, last_error = p.last_error_message
    WHERE event_id = p.event_id AND consumer = p.consumer AND source_service = p.source_service;
    PERFORM @schema@.inbox_wake(p.consumer, p.partition_key);
    RETURN true;
END $$;

-- Stores a message whole. Returns 'parked', or else what inbox_repeat does.
CREATE FUNCTION @schema@.inbox_park(m @schema@.inbox_arrival, p_envelope jsonb, p_payload bytea,
    p_status text, wait interval, attempts integer, code text, message text, hold_early boolean)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    verdict text;
BEGIN
    PERFORM @schema@.inbox_lock(m.consumer, m.key);
    -- Retention may take a row between the conflict and the count.
    LOOP
        INSERT INTO @schema@.inbox_event (consumer, source_service, event_id, event_type, status, attempt_count, last_error,
            payload_hash, tenant_id, aggregate_id, correlation_id, broker, topic, broker_partition, broker_offset)
        VALUES (m.consumer, m.source, m.id, m.type, p_status, attempts, message,
            m.hash, m.tenant, m.aggregate_id, m.correlation, m.broker, m.topic, m.broker_partition, m.broker_offset)
        ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        verdict := @schema@.inbox_repeat(m);
        IF verdict IS NOT NULL THEN
            RETURN verdict;
        END IF;
    END LOOP;
    -- One that is behind others is judged when its turn comes.
    IF p_status = 'HELD' AND NOT @schema@.inbox_blocked(m) THEN
        IF @schema@.inbox_judge(m.consumer, m.aggregate, m.version, false, hold_early) = 'early' THEN
            code := 'early_version';
        ELSE
            wait := '0';
        END IF;
    END IF;
    INSERT INTO @schema@.inbox_parked (consumer, source_service, event_id, event_type, partition_key, tenant_id,
        aggregate_id, aggregate, aggregate_version, status, line, early_since, attempt_count, next_attempt_at,
        last_error_code, last_error_message, envelope, payload)
    VALUES (m.consumer, m.source, m.id, m.type, m.key, m.tenant, m.aggregate_id, m.aggregate, m.version, p_status,
        CASE WHEN p_status <> 'SCHEDULED' THEN @schema@.inbox_place(m.consumer, m.key, m.aggregate, m.version) END,
        CASE WHEN p_status = 'HELD' AND code = 'early_version' THEN clock_timestamp() END,
        attempts, clock_timestamp() + wait, code, message, p_envelope, p_payload);
    RETURN 'parked';
END $$;

-- Takes a message out of inbox_parked. The caller has the key's lock.
CREATE FUNCTION @schema@.inbox_unpark(p_id bigint, p_status text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    p record;
BEGIN
    DELETE FROM @schema@.inbox_parked WHERE id = p_id RETURNING consumer, source_service, event_id, partition_key INTO p;
    UPDATE @schema@.inbox_event
    SET status = p_status, processed_at = clock_timestamp(), attempt_count = attempt_count + (p_status = 'PROCESSED')::integer
    WHERE event_id = p.event_id AND consumer = p.consumer AND source_service = p.source_service;
    PERFORM @schema@.inbox_wake(p.consumer, p.partition_key);
END $$;

-- Begins the transaction of a parked message's retry. After 'run' or 'stale' it
-- is unparked; 'held' means that it must wait on, and 'gone' that it is not due
-- or that another instance has it. next_id is the key's next message, if due.
-- There is no lease to run out: the locks last as long as the transaction.
CREATE FUNCTION @schema@.inbox_resume(p_id bigint, skip_stale boolean, hold_early boolean, idle text,
    OUT verdict text, OUT next_id bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    p record;
BEGIN
    idle := @schema@.inbox_limit_idle(idle);
    verdict := 'gone';
    IF NOT (SELECT pg_try_advisory_xact_lock(@schema@.inbox_lock_id(consumer, partition_key))
            FROM @schema@.inbox_parked WHERE id = p_id) THEN
        RETURN;
    END IF;
    SELECT consumer, partition_key, line, aggregate, aggregate_version, next_attempt_at INTO p
    FROM @schema@.inbox_parked WHERE id = p_id FOR UPDATE SKIP LOCKED;
    IF (p.next_attempt_at <= clock_timestamp()) IS NOT TRUE THEN
        RETURN;
    END IF;
    IF p.partition_key IS NOT NULL AND @schema@.inbox_head(p.consumer, p.partition_key) IS DISTINCT FROM p_id THEN
        PERFORM @schema@.inbox_set(p_id, 'HELD', NULL, 0, NULL, NULL);
        IF @schema@.inbox_head(p.consumer, p.partition_key) <> p_id THEN
            verdict := 'held';
            RETURN;
        END IF;
    END IF;
    verdict := @schema@.inbox_judge(p.consumer, p.aggregate, p.aggregate_version, skip_stale, hold_early);
    IF verdict = 'early' THEN
        PERFORM @schema@.inbox_set(p_id, 'HELD', NULL, 0, 'early_version', NULL);
        verdict := 'held';
        RETURN;
    END IF;
    PERFORM @schema@.inbox_unpark(p_id, CASE verdict WHEN 'run' THEN 'PROCESSED' ELSE 'STALE' END);
    PERFORM @schema@.inbox_advance(p.consumer, p.aggregate, p.aggregate_version, false);
    next_id := @schema@.inbox_head(p.consumer, p.partition_key);
    next_id := (SELECT id FROM @schema@.inbox_parked WHERE id = next_id AND next_attempt_at <= clock_timestamp());
END $$;

-- Notes that handling begins. Returns -1 for a message that will not be handled,
-- and otherwise the crashes that it was part of. Only one that runs alone has a
-- crash counted against it. A note made since this process started proves
-- nothing, as its writer may be alive.
CREATE FUNCTION @schema@.inbox_note(p_consumer text, p_source text, p_id text, parked boolean, alone boolean, uptime interval)
RETURNS integer LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    a record;
BEGIN
    -- The note has to outlast the consumer's process, not the server.
    PERFORM set_config('synchronous_commit', 'off', true);
    IF NOT parked AND EXISTS (SELECT FROM @schema@.inbox_event
            WHERE event_id = p_id AND consumer = p_consumer AND source_service = p_source) THEN
        RETURN -1;
    END IF;
    INSERT INTO @schema@.inbox_attempt VALUES (p_consumer, p_source, p_id) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        RETURN 0;
    END IF;
    SELECT crashes, began_at < now() - uptime AS crashed INTO a FROM @schema@.inbox_attempt
    WHERE event_id = p_id AND consumer = p_consumer AND source_service = p_source;
    IF alone AND a.crashed THEN
        UPDATE @schema@.inbox_attempt SET crashes = crashes + 1, began_at = clock_timestamp()
        WHERE event_id = p_id AND consumer = p_consumer AND source_service = p_source;
    END IF;
    RETURN coalesce(a.crashes + a.crashed::integer, 0);
END $$;

-- Operators call the last three with inbox_parked.id, under READ COMMITTED. Each
-- returns whether it applied, and fails with 55P03 if a handler keeps the key
-- for 5 seconds.

-- Makes a FAILED, DEAD or SCHEDULED message due.
CREATE FUNCTION @schema@.inbox_retry(p_id bigint, due timestamptz DEFAULT now()) RETURNS boolean
LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM @schema@.inbox_lock(consumer, partition_key) FROM @schema@.inbox_parked WHERE id = p_id;
    RETURN coalesce((
        SELECT @schema@.inbox_set(id, replace(status, 'DEAD', 'FAILED'), due - clock_timestamp(), 0, NULL, NULL)
        FROM @schema@.inbox_parked WHERE id = p_id AND status <> 'HELD'), false);
END $$;

-- Drops a parked message with its headers and payload, and frees its key. Its
-- id stays known. It counts as its version if that was the next one due.
CREATE FUNCTION @schema@.inbox_discard(p_id bigint) RETURNS boolean
LANGUAGE plpgsql STRICT SET enable_seqscan = off AS $$
DECLARE
    p record;
BEGIN
    PERFORM @schema@.inbox_lock(consumer, partition_key) FROM @schema@.inbox_parked WHERE id = p_id;
    SELECT consumer, aggregate, aggregate_version INTO p FROM @schema@.inbox_parked WHERE id = p_id FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM @schema@.inbox_unpark(p_id, 'DISCARDED');
    IF @schema@.inbox_judge(p.consumer, p.aggregate, p.aggregate_version, false, true) = 'run' THEN
        PERFORM @schema@.inbox_advance(p.consumer, p.aggregate, p.aggregate_version, false);
    END IF;
    RETURN true;
END $$;

-- Gives up on the versions that a message in inbox_gap waits for.
CREATE FUNCTION @schema@.inbox_skip_gap(p_id bigint) RETURNS boolean
LANGUAGE plpgsql STRICT SET enable_seqscan = off AS $$
BEGIN
    PERFORM @schema@.inbox_lock(consumer, aggregate) FROM @schema@.inbox_parked WHERE id = p_id;
    PERFORM @schema@.inbox_advance(consumer, aggregate, aggregate_version - 1, false)
    FROM @schema@.inbox_parked WHERE id = p_id AND early_since IS NOT NULL;
    RETURN FOUND;
END $$;
