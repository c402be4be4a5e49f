-- The outbox.
GRANT INSERT, UPDATE (detail) ON @schema@.operation TO @role@;
GRANT INSERT, DELETE ON @schema@.outbox_request, @schema@.outbox_pause, @schema@.outbox_retired, @schema@.outbox_gap TO @role@;
GRANT UPDATE (route, payload, headers, tracestate, content_type), DELETE ON @schema@.outbox TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.aggregate_digest TO @role@;
GRANT INSERT ON @schema@.outbox_checkpoint TO @role@;
GRANT DELETE ON @schema@.outbox_parked TO @role@;
GRANT INSERT, UPDATE, DELETE ON @schema@.outbox_outcome, @schema@.outbox_tally TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_move, @schema@.outbox_amend, @schema@.outbox_write_checkpoint,
    @schema@.outbox_raise_floor, @schema@.outbox_passed TO @role@;
GRANT SELECT, INSERT, DELETE ON @schema@.operation_selection TO @role@;
GRANT UPDATE (route) ON @schema@.outbox_request TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_lock_requests TO @role@;
GRANT UPDATE (outage) ON @schema@.outbox_checkpoint TO @role@;

-- Timers.
GRANT DELETE ON @schema@.outbox_timer TO @role@;
GRANT INSERT, DELETE ON @schema@.outbox_timer_change TO @role@;

-- Backfills.
GRANT INSERT, UPDATE (position, origin) ON @schema@.outbox TO @role@;
GRANT INSERT, DELETE ON @schema@.outbox_backfill, @schema@.outbox_vacated TO @role@;
GRANT UPDATE (copied) ON @schema@.outbox_backfill TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_reserve, @schema@.outbox_suspects TO @role@;

-- The inbox.
GRANT UPDATE, DELETE ON @schema@.inbox_event, @schema@.inbox_parked, @schema@.inbox_conflict TO @role@;
GRANT INSERT, UPDATE, DELETE ON @schema@.inbox_version, @schema@.inbox_pause TO @role@;
GRANT USAGE ON SEQUENCE @schema@.inbox_line TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_retry, @schema@.inbox_discard, @schema@.inbox_skip_gap, @schema@.inbox_lock_id,
    @schema@.inbox_lock, @schema@.inbox_head, @schema@.inbox_wake, @schema@.inbox_judge, @schema@.inbox_latest, @schema@.inbox_advance,
    @schema@.inbox_set, @schema@.inbox_unpark, @schema@.inbox_place TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_key, @schema@.inbox_head_from, @schema@.inbox_wake_from, @schema@.inbox_tail,
    @schema@.inbox_tail_lock_id, @schema@.inbox_higher_place TO @role@;
GRANT INSERT ON @schema@.inbox_parked TO @role@;
GRANT UPDATE, DELETE ON @schema@.inbox_discarded, @schema@.inbox_cutoff, @schema@.inbox_tombstone TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_restore, @schema@.inbox_keep_discarded TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_summarize TO @role@;
GRANT INSERT, UPDATE, DELETE ON @schema@.inbox_lineage, @schema@.inbox_seed TO @role@;
-- Renaming a consumer.
GRANT INSERT, UPDATE, DELETE ON @schema@.inbox_consumer, @schema@.inbox_cutoff, @schema@.retention_policy TO @role@;
GRANT INSERT ON @schema@.inbox_conflict, @schema@.inbox_bookmark TO @role@;
GRANT DELETE ON @schema@.inbox_attempt TO @role@;
GRANT UPDATE (consumer) ON @schema@.inbox_attempt TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_enter, @schema@.inbox_forgotten, @schema@.inbox_digest, @schema@.inbox_set_aside TO @role@;
GRANT UPDATE, DELETE ON @schema@.inbox_loss, @schema@.inbox_bookmark TO @role@;

-- Guarding a handler's transaction.
GRANT EXECUTE ON FUNCTION @schema@.inbox_unapply TO @role@;

-- Workflow commands.
GRANT UPDATE, DELETE ON @schema@.workflow_record TO @role@;

-- Reports and upkeep.
GRANT INSERT, UPDATE, DELETE ON @schema@.job_turn, @schema@.reconcile_check, @schema@.outbox_horizon, @schema@.retention_policy TO @role@;
GRANT UPDATE, DELETE ON @schema@.idempotency_record TO @role@;

-- Stalls.
GRANT UPDATE (lanes) ON @schema@.outbox_report TO @role@;
GRANT UPDATE (report, to_park) ON @schema@.inbox_instance TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_unsent_discards, @schema@.outbox_discard_unsent TO @role@;

-- Events' histories.
GRANT INSERT, UPDATE, DELETE ON @schema@.outbox_history TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.history_add, @schema@.history_failure, @schema@.history_erase, @schema@.outbox_keep_attempts TO @role@;
