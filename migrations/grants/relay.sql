-- The outbox.
GRANT SELECT ON @schema@.outbox, @schema@.outbox_pause TO @role@;
GRANT SELECT ON SEQUENCE @schema@.outbox_position TO @role@;
GRANT SELECT, INSERT, DELETE ON @schema@.outbox_checkpoint, @schema@.outbox_gap TO @role@;
GRANT SELECT, INSERT, UPDATE, DELETE ON @schema@.outbox_parked, @schema@.outbox_outcome, @schema@.relay_instance TO @role@;
GRANT SELECT, UPDATE (due_at), DELETE ON @schema@.outbox_request TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_verify, @schema@.outbox_read, @schema@.outbox_fetch, @schema@.outbox_suspects,
    @schema@.outbox_load, @schema@.outbox_due, @schema@.outbox_lines, @schema@.outbox_obey, @schema@.outbox_thin,
    @schema@.outbox_append, @schema@.outbox_park, @schema@.relay_survey TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_page, @schema@.outbox_find_page, @schema@.outbox_write_checkpoint,
    @schema@.outbox_raise_floor, @schema@.await_standbys TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_cursor, @schema@.outbox_keys, @schema@.outbox_lines_from, @schema@.outbox_due_after TO @role@;
-- Taking over the events of a route's former name.
GRANT UPDATE (route) ON @schema@.outbox TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.aggregate_key, @schema@.aggregate_digest, @schema@.correlation_key,
    @schema@.outbox_by_aggregate TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_vacate, @schema@.outbox_overtaken, @schema@.outbox_adopt, @schema@.outbox_move,
    @schema@.outbox_duplicates, @schema@.outbox_take_replays TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_passed TO @role@;
GRANT UPDATE (route) ON @schema@.outbox_request TO @role@;
GRANT SELECT (id, action) ON @schema@.operation TO @role@;
GRANT SELECT ON @schema@.operation_selection TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_lock_requests TO @role@;

-- Timers and expiry.
GRANT SELECT, DELETE ON @schema@.outbox_timer TO @role@;
GRANT SELECT, INSERT, DELETE ON @schema@.outbox_timer_change TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_claim, @schema@.outbox_apply_timers, @schema@.outbox_expire TO @role@;

-- Routes that are handed to Debezium.
GRANT SELECT, UPDATE (state) ON @schema@.outbox_cdc TO @role@;
GRANT SELECT ON @schema@.outbox_cdc_slot TO @role@;

-- Local routes. A relay can add messages to an inbox, and read none.
GRANT SELECT ON @schema@.inbox_consumer, @schema@.inbox_lineage TO @role@;
GRANT SELECT (name, seen_at) ON @schema@.inbox_instance TO @role@;
GRANT USAGE ON SEQUENCE @schema@.inbox_bell TO @role@;
GRANT USAGE ON TYPE @schema@.inbox_arrival TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_present_name, @schema@.inbox_store_local, @schema@.inbox_in_hand TO @role@;

-- Workflow commands.
GRANT SELECT, UPDATE, DELETE ON @schema@.workflow_record TO @role@;
GRANT SELECT ON @schema@.workflow_command, @schema@.workflow_done TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.command_hash, @schema@.server_timeline TO @role@;

-- Reports and upkeep.
GRANT SELECT, INSERT, UPDATE, DELETE ON @schema@.outbox_tally TO @role@;
-- Retention. Locking a row takes the right to update one of its columns.
GRANT SELECT, UPDATE (tracestate), DELETE ON @schema@.outbox TO @role@;
GRANT SELECT, DELETE ON @schema@.outbox_outcome TO @role@;
GRANT SELECT, UPDATE (status), DELETE ON @schema@.idempotency_record TO @role@;
GRANT SELECT, INSERT, UPDATE ON @schema@.job_turn, @schema@.outbox_horizon TO @role@;
GRANT SELECT ON @schema@.outbox_retired, @schema@.outbox_route, @schema@.outbox_backfill, @schema@.outbox_vacated TO @role@;
GRANT SELECT ON SEQUENCE @schema@.outbox_position TO @role@;
GRANT SELECT, INSERT, UPDATE, DELETE ON @schema@.retention_policy TO @role@;

-- Stalls.
GRANT SELECT, INSERT, UPDATE ON @schema@.outbox_report TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_stall, @schema@.outbox_waiting, @schema@.lane_paused,
    @schema@.outbox_unsent_discards, @schema@.outbox_discard_unsent TO @role@;

-- Events' histories.
GRANT SELECT, INSERT, UPDATE (earlier_attempts), DELETE ON @schema@.outbox_history TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_note_failures, @schema@.outbox_keep_attempts TO @role@;
