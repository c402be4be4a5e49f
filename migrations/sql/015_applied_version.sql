-- A version that was skipped is no longer missing, but makes no other stale.
@lock inbox_version@

ALTER TABLE @schema@.inbox_version
    -- The highest version that took effect; null if that is the same as version.
    ADD COLUMN applied bigint,
    -- The highest before the last message, which a skip goes back to.
    ADD COLUMN applied_before bigint;
