-- What keeps the log's order true, whatever happens to its sequence or its standbys.

-- The floor: no position at or below it may be given out again. It is a sequence so
-- that a writer reads it in no snapshot, and at almost no cost. It holds the floor
-- plus two, so that one which was reset to 1, or never copied, is known to be unset.
CREATE SEQUENCE @schema@.outbox_floor;
-- Writers of every release step it. That can only make them pass over positions.
GRANT SELECT, USAGE ON SEQUENCE @schema@.outbox_floor TO PUBLIC;

-- Written only so that a commit has something to replicate.
CREATE SEQUENCE @schema@.replication_barrier;

-- A row here queues outbox_keep_order, which deletes it before it can commit.
CREATE UNLOGGED TABLE @schema@.outbox_order_check (
    position      bigint NOT NULL,
    partition_key text COLLATE "C"
) WITH (vacuum_truncate = false);

-- The positions that a large transaction has taken, until outbox_reorder deletes them.
CREATE UNLOGGED TABLE @schema@.outbox_order_list (
    writer    xid8 NOT NULL,
    positions text NOT NULL
) WITH (vacuum_truncate = false);
CREATE INDEX outbox_order_list_writer ON @schema@.outbox_order_list (writer);
