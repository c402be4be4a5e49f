GRANT UPDATE, DELETE ON @schema@.inbox_event, @schema@.inbox_parked, @schema@.inbox_conflict TO @role@;
GRANT INSERT, UPDATE, DELETE ON @schema@.inbox_version, @schema@.inbox_pause TO @role@;
GRANT USAGE ON SEQUENCE @schema@.inbox_line TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_retry, @schema@.inbox_discard, @schema@.inbox_skip_gap, @schema@.inbox_lock_id,
    @schema@.inbox_lock, @schema@.inbox_head, @schema@.inbox_wake, @schema@.inbox_judge, @schema@.inbox_advance,
    @schema@.inbox_set, @schema@.inbox_unpark, @schema@.inbox_place TO @role@;
GRANT INSERT ON @schema@.inbox_parked TO @role@;
GRANT UPDATE, DELETE ON @schema@.inbox_discarded, @schema@.inbox_cutoff, @schema@.inbox_tombstone TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_restore, @schema@.inbox_keep_discarded TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_summarize TO @role@;
