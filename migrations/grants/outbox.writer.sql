GRANT INSERT ON @schema@.outbox TO @role@;
GRANT USAGE ON SEQUENCE @schema@.outbox_position, @schema@.outbox_floor TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.enqueue, @schema@.enqueue_row, @schema@.enqueue_rows, @schema@.size_problem TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_next_position, @schema@.outbox_raise_floor, @schema@.outbox_clashed,
    @schema@.outbox_place, @schema@.outbox_note_order, @schema@.outbox_store_list, @schema@.outbox_queue_check TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.cloudevent_envelope, @schema@.cloudevent_problem, @schema@.is_uri_reference,
    @schema@.enqueued_elsewhere, @schema@.enqueued_formerly TO @role@;
