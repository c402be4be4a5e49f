-- What a consumer's instances and their sources record, and pauses of its parts.

@lock inbox_pause, inbox_consumer@

-- A row with a lane or a tenant pauses only that. An instance of format 1 cannot
-- tell, and so pauses wholly.
ALTER TABLE @schema@.inbox_pause
    ADD lane text COLLATE "C" NOT NULL DEFAULT '',
    ADD tenant text COLLATE "C" NOT NULL DEFAULT '',
    DROP CONSTRAINT inbox_pause_pkey, ADD PRIMARY KEY (consumer, lane, tenant);

-- Format 1 writes only seen_at. Later releases write marked_at with it, and on finding
-- that the two differ, keep the first as format1_seen_at.
ALTER TABLE @schema@.inbox_consumer ADD marked_at timestamptz, ADD format1_seen_at timestamptz;

-- For local routes: what a relay must know to park a consumer's messages, and roughly when one
-- last did. It steps inbox_bell after each commit, which such a consumer watches.
ALTER TABLE @schema@.inbox_consumer ADD reading jsonb, ADD stored_at timestamptz;
CREATE SEQUENCE @schema@.inbox_bell;

-- How much of an effect's rates its instances have used, as lanes.Allowance keeps it.
ALTER TABLE @schema@.inbox_consumer ADD rates_used text;

CREATE OR REPLACE VIEW @schema@.inbox_progress AS
SELECT c.consumer, c.seen_at,
       (SELECT max(e.processed_at) FROM @schema@.inbox_event e WHERE e.consumer = c.consumer) AS last_processed_at,
       EXISTS (SELECT FROM @schema@.inbox_pause p WHERE p.consumer = c.consumer AND p.lane = '' AND p.tenant = '') AS paused
FROM @schema@.inbox_consumer c;

-- Each instance's own heartbeat. One that stops cleanly deletes its row.
CREATE TABLE @schema@.inbox_instance (
    id       text COLLATE "C" PRIMARY KEY,
    -- Its Config.Name, which may be a former name of its consumer.
    name     text COLLATE "C" NOT NULL,
    seen_at  timestamptz NOT NULL,
    -- Its stall and its lanes in trouble, as JSON in UTF-8 whatever the database's encoding.
    report   bytea,
    -- The sources and ids of messages that it is asked to park, so that they can be discarded.
    to_park  text[]
);

-- Messages that a broker dropped before the consumer had them. A row stays
-- until an operator dismisses it.
CREATE TABLE @schema@.inbox_loss (
    id               bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    consumer         text COLLATE "C" NOT NULL,
    broker           text COLLATE "C" NOT NULL,
    topic            text COLLATE "C" NOT NULL,
    broker_partition integer NOT NULL,
    first_offset     bigint NOT NULL,
    last_offset      bigint NOT NULL,
    cause            text NOT NULL,
    -- When the messages were sent. The start is null if it is not known.
    sent_since       timestamptz,
    sent_until       timestamptz NOT NULL,
    found_at         timestamptz NOT NULL DEFAULT now()
);

-- How far a source has read each partition, for when the broker has forgotten.
CREATE TABLE @schema@.inbox_bookmark (
    consumer         text COLLATE "C" NOT NULL,
    subscription     text COLLATE "C" NOT NULL,
    topic            text COLLATE "C" NOT NULL,
    broker_partition integer NOT NULL,
    topic_id         text NOT NULL,
    next_offset      bigint NOT NULL,
    sent_at          timestamptz,
    PRIMARY KEY (consumer, subscription, topic, broker_partition)
);
