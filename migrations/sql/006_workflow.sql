-- Commands for a process engine. Each travels as the outbox row with the same
-- route and id.

-- What was submitted, and what the engine has done with it.
CREATE TABLE @schema@.workflow_record (
    id                     text COLLATE "C" PRIMARY KEY,
    route                  text COLLATE "C" NOT NULL,
    tenant_id              text COLLATE "C",
    command_type           text NOT NULL CHECK (command_type IN ('START_PROCESS', 'CORRELATE_MESSAGE')),
    business_key           text COLLATE "C" NOT NULL,
    -- The process definition's key, or the message's name.
    name                   text COLLATE "C" NOT NULL,
    dedup_key              text COLLATE "C" NOT NULL,
    source_event_id        text COLLATE "C",
    correlation_id         text COLLATE "C",
    created_at             timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- Another value now means a restart, failover or restore since the command
    -- was submitted, which may have lost the record of a call.
    server_started_at      timestamptz NOT NULL DEFAULT pg_postmaster_start_time(),
    -- Calls to the engine, each counted before it is made.
    attempt_count          integer NOT NULL DEFAULT 0,
    -- Until when the last call may be running; null once it is known to be over.
    call_deadline          timestamptz,
    -- How long a message has been put off because nothing was waiting for it.
    waited                 interval NOT NULL DEFAULT '0',
    completed_at           timestamptz,
    process_instance_id    text,
    -- Set when a call was repeated although the last was never answered: until
    -- then, the workers watch the engine for a second instance.
    recheck_until          timestamptz,
    duplicate_instance_ids text[]
);
CREATE UNIQUE INDEX workflow_record_dedup ON @schema@.workflow_record
    (business_key, coalesce(tenant_id, ''), command_type, dedup_key);
CREATE INDEX workflow_record_created ON @schema@.workflow_record (created_at);
CREATE INDEX workflow_record_open ON @schema@.workflow_record (created_at) WHERE completed_at IS NULL;
CREATE INDEX workflow_record_line ON @schema@.workflow_record (business_key, created_at) WHERE completed_at IS NULL;
CREATE INDEX workflow_record_source ON @schema@.workflow_record (source_event_id) WHERE source_event_id IS NOT NULL;
CREATE INDEX workflow_record_correlation ON @schema@.workflow_record (correlation_id) WHERE correlation_id IS NOT NULL;
CREATE INDEX workflow_record_recheck ON @schema@.workflow_record (recheck_until) WHERE recheck_until IS NOT NULL;
CREATE INDEX workflow_record_duplicate ON @schema@.workflow_record (created_at) WHERE duplicate_instance_ids IS NOT NULL;

-- Records a command; false means a repeat. It has two paths for the reason that
-- enqueue_row has.
CREATE FUNCTION @schema@.record_command(text, text, text, text, text, text, text, text, text)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' THEN
        INSERT INTO @schema@.workflow_record (
            id, route, tenant_id, command_type, business_key, name, dedup_key, source_event_id, correlation_id)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING;
        RETURN FOUND;
    END IF;
    BEGIN
        INSERT INTO @schema@.workflow_record (
            id, route, tenant_id, command_type, business_key, name, dedup_key, source_event_id, correlation_id)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9);
        RETURN true;
    EXCEPTION WHEN unique_violation THEN
        RETURN false;
    END;
END $$;

-- The lifecycle of each command. Until the engine has carried it out, its status
-- is its outbox row's, so it follows whatever an operator does to that row.
CREATE VIEW @schema@.workflow_command AS
SELECT c.id, c.tenant_id, c.command_type, c.business_key, c.source_event_id,
       -- The variables are stored once, so retention and erasure reach them.
       (SELECT convert_from(nullif(o.payload, ''), 'UTF8')::jsonb FROM @schema@.outbox o
        WHERE o.route = c.route AND o.id = c.id) AS payload,
       CASE WHEN c.completed_at IS NOT NULL THEN 'SUCCEEDED'
            WHEN e.status = 'PUBLISHING' THEN 'PENDING'
            -- Only a transport other than the worker acknowledges without a record.
            WHEN e.status = 'PUBLISHED' THEN 'MISROUTED'
            ELSE coalesce(e.status, 'DISCARDED')
       END AS status,
       c.attempt_count, c.process_instance_id AS camunda_process_instance_id, c.created_at,
       c.route, c.name, c.correlation_id, c.completed_at, c.duplicate_instance_ids,
       e.next_attempt_at, e.last_error_code, e.last_error_message
FROM @schema@.workflow_record c
LEFT JOIN LATERAL (
    SELECT e.status, e.next_attempt_at, e.last_error_code, e.last_error_message FROM @schema@.outbox_event e
    WHERE c.completed_at IS NULL AND e.route = c.route AND e.id = c.id LIMIT 1
) e ON true;
