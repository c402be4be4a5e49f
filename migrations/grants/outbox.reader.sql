GRANT SELECT ON @schema@.outbox_event, @schema@.outbox_route, @schema@.outbox, @schema@.outbox_checkpoint,
    @schema@.outbox_gap, @schema@.outbox_parked, @schema@.outbox_outcome, @schema@.outbox_request,
    @schema@.outbox_pause, @schema@.operation, @schema@.relay_instance TO @role@;
