-- What a workflow command needs in order to take effect once.
@lock workflow_record@

ALTER TABLE @schema@.workflow_record
    -- The transaction that submitted the command.
    ADD submitted_in xid8,
    -- The server's timeline then. Another one now means a failover or a recovery,
    -- whose former server may have left a call running.
    ADD timeline text,
    -- The number of the last call that left a marker, as format 1's starts do not.
    ADD marked_attempt integer NOT NULL DEFAULT 0,
    -- Whether a call before that one may have left none.
    ADD unmarked boolean NOT NULL DEFAULT false,
    -- In a command that replaces discarded ones, the id of the first of them.
    ADD first_id text COLLATE "C",
    ADD replaced_by text COLLATE "C";
ALTER TABLE @schema@.workflow_record ALTER submitted_in SET DEFAULT pg_current_xact_id();

-- What is left of a command that succeeded once its record is deleted, so that a
-- repeat is known however late it comes. The hash is command_hash's.
CREATE TABLE @schema@.workflow_done (
    hash                bytea PRIMARY KEY,
    process_instance_id text NOT NULL
);
