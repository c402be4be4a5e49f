GRANT SELECT ON @schema@.inbox_event, @schema@.inbox_parked, @schema@.inbox_conflict, @schema@.inbox_version,
    @schema@.inbox_attempt, @schema@.inbox_consumer, @schema@.inbox_pause, @schema@.inbox_progress,
    @schema@.inbox_gap, @schema@.inbox_discarded, @schema@.inbox_cutoff, @schema@.inbox_tombstone TO @role@;
