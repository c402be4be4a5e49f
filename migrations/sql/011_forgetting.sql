-- What lets the inbox forget safely, and what each owner of rows wants kept.
@lock inbox_event@

-- A finished row's age counts from the latest of processed_at, event_time and renewed_at.
ALTER TABLE @schema@.inbox_event
    -- When the event happened or, if later, fell due. Null if it did not say.
    ADD event_time timestamptz,
    -- When it last came again.
    ADD renewed_at timestamptz,
    -- Whether every resend is sure to carry that time. Null if format 1 admitted it.
    ADD time_fixed boolean,
    -- Its failures and repairs, if it has had any; see history_add.
    ADD history jsonb,
    -- What is known of an effect's calls for it, as inboxdb.Calls has it, until it is finished.
    ADD calls jsonb;

-- An unknown event whose time is not after deleted_until may be a repeat.
CREATE TABLE @schema@.inbox_cutoff (
    consumer      text COLLATE "C" PRIMARY KEY,
    deleted_until timestamptz NOT NULL,
    -- The highest id of a row that left no tombstone. Those are UUIDv7s, which sort by
    -- time, so it serves where no time is given, as by a consumer of format 1.
    last_id       text COLLATE "C",
    -- A Unix time a minute after that of any deleted UUIDv7. An event whose
    -- time is fixed is within a minute of its id's, so a later one has no tombstone.
    tombstones_until bigint,
    -- When the first cutoff was recorded.
    since         timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- What stays for good of a deleted row whose repeats the cutoff may miss, or of
-- one that an operator had the consumer forget.
CREATE TABLE @schema@.inbox_tombstone (
    consumer     text COLLATE "C" NOT NULL,
    -- The inbox_digest of its source and id, and that of its type, tenant and payload.
    id_hash      uuid NOT NULL,
    content_hash uuid,
    -- In place of content_hash: the id of an event that may run again.
    permitted_id text COLLATE "C",
    -- It was a webhook whose id was taken as sent; see inbox_knows_alias.
    id_as_sent   boolean NOT NULL DEFAULT false,
    -- That of a forgotten event, without messages, until retention deletes its next row.
    history      jsonb,
    PRIMARY KEY (id_hash, consumer)
);

-- Admission reads those two through views that show them to whoever may read
-- inbox_event, since a consumer of format 1 has no grant on them.
CREATE VIEW @schema@.inbox_visible_cutoff AS
SELECT * FROM @schema@.inbox_cutoff WHERE has_table_privilege('@schema@.inbox_event'::regclass, 'SELECT');
CREATE VIEW @schema@.inbox_visible_tombstone AS
SELECT * FROM @schema@.inbox_tombstone WHERE has_table_privilege('@schema@.inbox_event'::regclass, 'SELECT');
GRANT SELECT ON @schema@.inbox_visible_cutoff, @schema@.inbox_visible_tombstone TO PUBLIC;

-- Discarded messages, as they were in inbox_parked, so that they can be retried.
-- Each goes with its row of inbox_event.
CREATE TABLE @schema@.inbox_discarded (
    consumer          text COLLATE "C" NOT NULL,
    source_service    text COLLATE "C" NOT NULL,
    event_id          text COLLATE "C" NOT NULL,
    partition_key     text COLLATE "C",
    tenant_id         text COLLATE "C",
    aggregate_id      text COLLATE "C",
    aggregate         text COLLATE "C",
    aggregate_version bigint,
    line              bigint,
    last_error_code   text,
    parked_at         timestamptz NOT NULL,
    envelope          jsonb NOT NULL,
    payload           bytea,
    PRIMARY KEY (event_id, consumer, source_service)
);
CREATE INDEX inbox_discarded_age ON @schema@.inbox_discarded (parked_at);

-- What each relay and consumer wants of retention. Cleaners follow the most careful
-- of an owner's rows. A stopped instance's row stays until another replaces it.
CREATE TABLE @schema@.retention_policy (
    -- outbox, workflow_command, inbox_event or idempotency_record.
    table_name text COLLATE "C" NOT NULL,
    -- A route or a consumer; empty for idempotency records, which all share.
    owner      text COLLATE "C" NOT NULL,
    instance   bigint NOT NULL,
    keep       interval NOT NULL,
    -- Whether keep was set, and is not the default.
    chosen     boolean NOT NULL,
    archives   boolean NOT NULL,
    -- Cleaning is left to `postern retention`.
    disabled   boolean NOT NULL,
    live_until timestamptz NOT NULL,
    PRIMARY KEY (table_name, owner, instance)
);
