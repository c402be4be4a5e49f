GRANT INSERT ON @schema@.outbox TO @role@;
GRANT USAGE ON SEQUENCE @schema@.outbox_position TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.enqueue, @schema@.enqueue_row, @schema@.enqueue_rows, @schema@.size_problem TO @role@;
