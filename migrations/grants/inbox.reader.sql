GRANT SELECT ON @schema@.inbox_event, @schema@.inbox_parked, @schema@.inbox_conflict, @schema@.inbox_version,
    @schema@.inbox_attempt, @schema@.inbox_consumer, @schema@.inbox_pause, @schema@.inbox_progress,
    @schema@.inbox_gap TO @role@;
