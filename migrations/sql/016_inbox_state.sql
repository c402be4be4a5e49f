-- What a consumer was called before, and what its follow-up ids are made from.

-- A row for each name that a rename has touched, or that has rows in inbox_seed.
CREATE TABLE @schema@.inbox_lineage (
    consumer    text COLLATE "C" PRIMARY KEY,
    -- The consumer's first name, which seeds its follow-up ids.
    original    text NOT NULL,
    -- For a former name, the present one.
    successor   text COLLATE "C",
    -- During a rename, the name that rows are still moving from.
    predecessor text COLLATE "C",
    -- No message is begun until the parked ones and the versions have moved.
    held        boolean NOT NULL DEFAULT false,
    -- The last rename to this name.
    operation_id bigint
);

-- Events whose follow-up ids have another seed: those that were forgotten to be
-- followed up anew, and those handled under a new name before its rename.
CREATE TABLE @schema@.inbox_seed (
    consumer       text COLLATE "C" NOT NULL,
    source_service text COLLATE "C" NOT NULL,
    event_id       text COLLATE "C" NOT NULL,
    seed           text NOT NULL,
    PRIMARY KEY (event_id, consumer, source_service)
);

-- Upper bounds on inbox_cutoff and inbox_lineage, which spare admission a look at them.
-- They are sequences because those cost almost nothing to read. Below 2 they are unset.

-- 2 if no consumer has a cutoff, and otherwise a Unix time that no deleted_until or tombstones_until is after.
CREATE SEQUENCE @schema@.inbox_horizon;
-- 2 if no consumer has a lineage, and otherwise 3.
CREATE SEQUENCE @schema@.inbox_any_lineage;
GRANT SELECT ON SEQUENCE @schema@.inbox_horizon, @schema@.inbox_any_lineage TO PUBLIC;

@lock inbox_parked@

-- No message of its line has a lower place. The search for the next can then start
-- here, past the deleted rows that an old snapshot keeps in the index.
ALTER TABLE @schema@.inbox_parked ADD leads boolean NOT NULL DEFAULT false;

-- The instance that is calling an effect for it. The claim ends at next_attempt_at, unless it is renewed.
ALTER TABLE @schema@.inbox_parked ADD claim bigint;
