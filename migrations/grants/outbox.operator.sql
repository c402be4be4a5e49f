GRANT INSERT, UPDATE (detail) ON @schema@.operation TO @role@;
GRANT INSERT, DELETE ON @schema@.outbox_request, @schema@.outbox_pause, @schema@.outbox_retired, @schema@.outbox_gap TO @role@;
GRANT UPDATE (route, payload, headers, tracestate, content_type), DELETE ON @schema@.outbox TO @role@;
GRANT INSERT ON @schema@.outbox_checkpoint TO @role@;
GRANT DELETE ON @schema@.outbox_parked TO @role@;
GRANT INSERT, UPDATE, DELETE ON @schema@.outbox_outcome, @schema@.outbox_tally TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_move, @schema@.outbox_amend, @schema@.outbox_write_checkpoint,
    @schema@.outbox_raise_floor, @schema@.outbox_passed TO @role@;
