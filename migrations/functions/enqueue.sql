-- Enqueues one event on one route and returns its id. An empty partition_key
-- means no order; a null one means the default.
CREATE OR REPLACE FUNCTION @schema@.enqueue(
    route text, topic text, event_type text, payload bytea,
    id text DEFAULT NULL, source text DEFAULT NULL, partition_key text DEFAULT NULL, tenant_id text DEFAULT NULL,
    aggregate_type text DEFAULT NULL, aggregate_id text DEFAULT NULL, aggregate_version bigint DEFAULT NULL,
    event_version integer DEFAULT NULL, headers jsonb DEFAULT NULL, correlation_id text DEFAULT NULL,
    causation_id text DEFAULT NULL, occurred_at timestamptz DEFAULT NULL, available_at timestamptz DEFAULT NULL,
    content_type text DEFAULT NULL, traceparent text DEFAULT NULL, tracestate text DEFAULT NULL, expires_at timestamptz DEFAULT NULL
) RETURNS text LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    problem text;
    envelope json;
    follows boolean;
BEGIN
    IF pg_client_encoding() <> 'UTF8' THEN
        route := @schema@.as_utf8(route); topic := @schema@.as_utf8(topic);
        event_type := @schema@.as_utf8(event_type); id := @schema@.as_utf8(id);
        source := @schema@.as_utf8(source); partition_key := @schema@.as_utf8(partition_key);
        tenant_id := @schema@.as_utf8(tenant_id); aggregate_type := @schema@.as_utf8(aggregate_type);
        aggregate_id := @schema@.as_utf8(aggregate_id); correlation_id := @schema@.as_utf8(correlation_id);
        causation_id := @schema@.as_utf8(causation_id);
        headers := @schema@.as_utf8(headers::text)::jsonb;
    END IF;
    -- A payload in structured mode describes its event.
    IF content_type COLLATE "C" ~* '^[[:space:]]*application/cloudevents([+]json)?[[:space:]]*(;|$)' THEN
        envelope := @schema@.cloudevent_envelope(payload);
        id := coalesce(nullif(id, ''), envelope ->> 'id');
        source := coalesce(nullif(source, ''), envelope ->> 'source');
        event_type := coalesce(nullif(event_type, ''), envelope ->> 'type');
        partition_key := coalesce(partition_key, envelope ->> 'partitionkey');
        tenant_id := coalesce(nullif(tenant_id, ''), envelope ->> 'tenantid');
        aggregate_type := coalesce(nullif(aggregate_type, ''), envelope ->> 'aggregatetype');
        aggregate_id := coalesce(nullif(aggregate_id, ''), envelope ->> 'aggregateid');
        correlation_id := coalesce(nullif(correlation_id, ''), envelope ->> 'correlationid');
        causation_id := coalesce(nullif(causation_id, ''), envelope ->> 'causationid');
        event_version := coalesce(nullif(event_version, 0), (
            SELECT n FROM CAST(substring(envelope ->> 'eventversion' FROM '^[0-9]{1,19}$') AS numeric) n WHERE n <= 2147483647));
        aggregate_version := coalesce(nullif(aggregate_version, 0), (
            SELECT n FROM CAST(substring(envelope ->> 'aggregateversion' FROM '^[0-9]{1,19}$') AS numeric) n WHERE n <= 9223372036854775807));
    END IF;
    follows := nullif(id, '') IS NULL AND current_setting('postern.cause', true) <> '';
    IF follows THEN
        id := @schema@.follow_up_id(coalesce(source, ''), event_type);
        -- A cause also tells an inbox that the event may come again with a new time.
        causation_id := coalesce(nullif(causation_id, ''), split_part(current_setting('postern.cause'), ' ', 1));
    END IF;
    -- A UUIDv7 is a UUIDv4 with the time in milliseconds at its head and a 7 for its 4.
    id := coalesce(nullif(id, ''), overlay(replace(gen_random_uuid()::text, '-', '') PLACING
        lpad(to_hex(floor(date_part('epoch', clock_timestamp()) * 1000)::bigint), 12, '0') || '7' FROM 1)::uuid::text);
    tenant_id := nullif(tenant_id, '');
    aggregate_id := nullif(aggregate_id, '');
    partition_key := nullif(coalesce(partition_key, tenant_id || ':' || aggregate_id, aggregate_id), '');
    headers := nullif(nullif(headers, '{}'), 'null');

    -- Limits count bytes as they are sent. convert_to also refuses the bytes that
    -- a SQL_ASCII database would take although they are not UTF-8.
    problem := coalesce(
        @schema@.size_problem('route', octet_length(convert_to(route, 'UTF8')), 255, true),
        @schema@.size_problem('topic', octet_length(convert_to(topic, 'UTF8')), 255, true),
        @schema@.size_problem('event_type', octet_length(convert_to(event_type, 'UTF8')), 255, true),
        @schema@.size_problem('id', octet_length(convert_to(id, 'UTF8')), 255),
        @schema@.size_problem('source', octet_length(convert_to(source, 'UTF8')), 255),
        @schema@.size_problem('tenant_id', octet_length(convert_to(tenant_id, 'UTF8')), 255),
        @schema@.size_problem('aggregate_type', octet_length(convert_to(aggregate_type, 'UTF8')), 255),
        @schema@.size_problem('aggregate_id', octet_length(convert_to(aggregate_id, 'UTF8')), 255),
        @schema@.size_problem('partition_key', octet_length(convert_to(partition_key, 'UTF8')), 1024),
        @schema@.size_problem('content_type', octet_length(convert_to(content_type, 'UTF8')), 255),
        @schema@.size_problem('correlation_id', octet_length(convert_to(correlation_id, 'UTF8')), 255),
        @schema@.size_problem('causation_id', octet_length(convert_to(causation_id, 'UTF8')), 255),
        @schema@.size_problem('traceparent', octet_length(convert_to(traceparent, 'UTF8')), 255),
        @schema@.size_problem('tracestate', octet_length(convert_to(tracestate, 'UTF8')), 1024),
        @schema@.size_problem('payload', octet_length(payload), 8388608),
        CASE
            WHEN payload IS NULL THEN 'payload is null; pass an empty one to send none'
            WHEN event_version < 0 THEN 'event_version must not be negative'
            WHEN aggregate_version < 0 THEN 'aggregate_version must not be negative'
            WHEN aggregate_version > 0 AND aggregate_id IS NULL THEN 'aggregate_version needs an aggregate_id'
            WHEN occurred_at < '0001-01-01Z' OR occurred_at >= '10000-01-01Z' THEN 'occurred_at must be in a year from 1 to 9999'
            WHEN available_at < '0001-01-01Z' OR available_at >= '10000-01-01Z' THEN 'available_at must be in a year from 1 to 9999'
            WHEN expires_at < '0001-01-01Z' OR expires_at >= '10000-01-01Z' THEN 'expires_at must be in a year from 1 to 9999'
            WHEN expires_at <= available_at THEN 'expires_at must be after available_at, or the event could never be sent'
            WHEN jsonb_typeof(headers) <> 'object' THEN 'headers must be an object of strings'
        END);
    -- Names are nearly always printable ASCII, which needs no closer look.
    IF problem IS NULL AND concat(route, topic, event_type, source) COLLATE "C" ~ '[^!-~]' THEN
        problem := coalesce(@schema@.name_problem('route', route), @schema@.name_problem('topic', topic),
            @schema@.name_problem('event_type', event_type), @schema@.name_problem('source', source));
    END IF;
    IF problem IS NULL AND headers IS NOT NULL THEN
        SELECT coalesce(
            @schema@.size_problem('headers', sum(octet_length(convert_to(h.key, 'UTF8')) + octet_length(convert_to(h.value #>> '{}', 'UTF8'))), 65536),
            min(coalesce(@schema@.size_problem('a name in headers', octet_length(convert_to(h.key, 'UTF8')), 255, true), CASE
                WHEN jsonb_typeof(h.value) <> 'string' THEN 'headers must be an object of strings'
                WHEN h.key COLLATE "C" ~* ('^((ce[_-]|cloudevents[_:])(specversion|id|source|type|time|duetime|datacontenttype|partitionkey|'
                    'eventversion|tenantid|aggregatetype|aggregateid|aggregateversion|correlationid|causationid|'
                    'traceparent|tracestate)|content-type|traceparent|tracestate|_watermill_message_uuid|'
                    'webhook-(id|timestamp|signature))$')
                THEN format('headers[%L] would replace a header that Postern sets', h.key)
            END)))
        INTO problem FROM jsonb_each(headers) h;
    END IF;
    source := coalesce(nullif(source, ''), current_database());
    -- Most events have nothing that CloudEvents could object to.
    IF problem IS NULL AND (headers IS NOT NULL OR content_type <> 'application/json'
        OR (left(id, 1) || source) COLLATE "C" ~ '[^-.0-9A-Z_a-z]') THEN
        problem := coalesce(@schema@.cloudevent_problem(id, source, content_type, headers),
            @schema@.tombstone_problem(route, content_type, partition_key, payload));
        IF problem IS NULL AND envelope IS NOT NULL THEN
            SELECT format('receivers read a payload of type application/cloudevents+json as the event itself, '
                'but its %s is missing or is not the event''s; to carry it as data, use application/json', a.name)
            INTO problem FROM (VALUES
                ('specversion', coalesce(nullif(envelope ->> 'specversion', ''), '1.0'), true),
                ('id', id, true), ('source', source, true), ('type', event_type, true), ('partitionkey', partition_key, false),
                ('eventversion', coalesce(nullif(event_version, 0), 1)::text, false), ('tenantid', tenant_id, false),
                ('aggregatetype', aggregate_type, false), ('aggregateid', aggregate_id, false),
                ('aggregateversion', aggregate_version::text, false),
                ('correlationid', correlation_id, false), ('causationid', causation_id, false)) a (name, value, required)
            WHERE envelope ->> a.name IS DISTINCT FROM a.value AND (a.required OR envelope ->> a.name IS NOT NULL) LIMIT 1;
        END IF;
    END IF;
    -- The triggers of a hand-over that format 1 began know nothing of expiry.
    IF problem IS NULL AND expires_at IS NOT NULL THEN
        SELECT format('route %L is handed to Debezium, which cannot heed expires_at', route) INTO problem
        FROM @schema@.outbox_cdc c WHERE c.route = route;
    END IF;
    IF problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'postern: enqueue: ' || problem;
    END IF;

    IF NOT @schema@.enqueue_row(
        route, id, source, topic, event_type,
        coalesce(nullif(event_version, 0), 1), partition_key, tenant_id, nullif(aggregate_type, ''), aggregate_id,
        nullif(aggregate_version, 0), coalesce(nullif(content_type, ''), 'application/json'),
        nullif(correlation_id, ''), nullif(causation_id, ''), nullif(traceparent, ''), nullif(tracestate, ''),
        coalesce(occurred_at, clock_timestamp()), available_at, headers::text, payload, expires_at) THEN
        IF follows AND @schema@.enqueued_before(route, id) THEN
            RAISE WARNING 'postern: enqueue: route % has the follow-up % from an earlier handling, so it is skipped', route, id;
            RETURN id;
        END IF;
        RAISE unique_violation USING MESSAGE = format(
            'postern: enqueue: duplicate event: route %L already has that id, or that type at that aggregate version', route);
    END IF;
    RETURN id;
END $$;
