-- The outbox.
GRANT SELECT ON @schema@.outbox_event, @schema@.outbox_route, @schema@.outbox, @schema@.outbox_checkpoint,
    @schema@.outbox_gap, @schema@.outbox_parked, @schema@.outbox_outcome, @schema@.outbox_request,
    @schema@.outbox_pause, @schema@.operation, @schema@.relay_instance TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_by_aggregate, @schema@.outbox_by_correlation, @schema@.aggregate_key,
    @schema@.correlation_key TO @role@;
GRANT SELECT ON @schema@.outbox_timer, @schema@.outbox_timer_change TO @role@;
GRANT SELECT ON @schema@.outbox_backfill, @schema@.outbox_vacated TO @role@;

-- Routes that are handed to Debezium.
GRANT SELECT ON @schema@.outbox_cdc, @schema@.outbox_cdc_slot TO @role@;

-- The inbox.
GRANT SELECT ON @schema@.inbox_event, @schema@.inbox_parked, @schema@.inbox_conflict, @schema@.inbox_version,
    @schema@.inbox_attempt, @schema@.inbox_consumer, @schema@.inbox_pause, @schema@.inbox_progress,
    @schema@.inbox_gap, @schema@.inbox_discarded, @schema@.inbox_cutoff, @schema@.inbox_tombstone TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_key, @schema@.inbox_by_correlation, @schema@.hour_number TO @role@;
GRANT SELECT ON @schema@.inbox_lineage, @schema@.inbox_seed TO @role@;
GRANT SELECT ON @schema@.inbox_loss, @schema@.inbox_bookmark TO @role@;

-- Idempotent commands.
GRANT SELECT ON @schema@.idempotency_record TO @role@;

-- Workflow commands.
GRANT SELECT ON @schema@.workflow_record, @schema@.workflow_command, @schema@.workflow_done TO @role@;

-- Reports and upkeep.
GRANT SELECT ON @schema@.outbox_tally, @schema@.outbox_retired, @schema@.outbox_horizon, @schema@.job_turn,
    @schema@.reconcile_check, @schema@.retention_policy TO @role@;
GRANT SELECT ON SEQUENCE @schema@.outbox_position TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_verify TO @role@;

-- Stalls.
GRANT SELECT ON @schema@.outbox_report, @schema@.inbox_instance TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_stall, @schema@.outbox_waiting, @schema@.lane_paused, @schema@.inbox_stall TO @role@;

-- Events' histories.
GRANT SELECT ON @schema@.outbox_history TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_digest TO @role@;
