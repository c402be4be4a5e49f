-- The outbox.
GRANT INSERT ON @schema@.outbox TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.aggregate_key, @schema@.aggregate_digest, @schema@.correlation_key TO @role@;
GRANT USAGE ON SEQUENCE @schema@.outbox_position, @schema@.outbox_floor TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.enqueue, @schema@.enqueue_row, @schema@.enqueue_rows, @schema@.size_problem TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_next_position, @schema@.outbox_raise_floor, @schema@.outbox_clashed,
    @schema@.outbox_place, @schema@.outbox_note_order, @schema@.outbox_store_list, @schema@.outbox_queue_check TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.cloudevent_envelope, @schema@.cloudevent_problem, @schema@.is_uri_reference,
    @schema@.enqueued_elsewhere, @schema@.enqueued_formerly, @schema@.enqueued_before, @schema@.follow_up_id TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.as_utf8, @schema@.name_problem, @schema@.enqueue_require, @schema@.outbox_spare_order TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.tombstone_problem TO @role@;

-- Timers.
GRANT EXECUTE ON FUNCTION @schema@.cancel, @schema@.reschedule, @schema@.outbox_change_timer TO @role@;

-- Routes that are handed to Debezium.
GRANT SELECT ON @schema@.outbox_cdc TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.cdc_first_refused TO @role@;

-- Guarding a handler's transaction.
GRANT EXECUTE ON FUNCTION @schema@.guard_transaction, @schema@.close_guard, @schema@.inbox_refuse_commit TO @role@;

-- Idempotent commands.
GRANT SELECT, INSERT, UPDATE (status, response_status, response_headers, response) ON @schema@.idempotency_record TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.claim_command, @schema@.complete_command TO @role@;
GRANT UPDATE (owner_tenant) ON @schema@.idempotency_record TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.own_command, @schema@.command_lost TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.await_standbys TO @role@;

-- Workflow commands.
GRANT INSERT ON @schema@.workflow_record TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.record_command, @schema@.replace_command, @schema@.command_differs,
    @schema@.server_timeline TO @role@;
