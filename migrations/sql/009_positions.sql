-- What keeps the log's order true, whatever happens to its sequence or its standbys.

-- The floor: no position at or below it may be given out again. It is a sequence so
-- that a writer reads it in no snapshot, and at almost no cost. It holds the floor
-- plus two, so that one which was reset to 1, or never copied, is known to be unset.
CREATE SEQUENCE @schema@.outbox_floor;
GRANT SELECT ON SEQUENCE @schema@.outbox_floor TO PUBLIC;

-- Written only so that a commit has something to replicate.
CREATE SEQUENCE @schema@.replication_barrier;

-- A row here queues outbox_keep_order, which deletes it before it can commit.
CREATE UNLOGGED TABLE @schema@.outbox_order_check (
    position      bigint NOT NULL,
    partition_key text COLLATE "C"
) WITH (vacuum_truncate = false);
