-- What sources record in their consumer's database.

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
