-- The events that an unfinished operation was confirmed for, as eight bytes each: a
-- position, or a hash of an inbox message. They are apart from its detail, which
-- every batch rewrites.
CREATE TABLE @schema@.operation_selection (
    operation_id bigint PRIMARY KEY,
    members      bytea NOT NULL
);
