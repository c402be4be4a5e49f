GRANT SELECT, INSERT, DELETE ON @schema@.operation_selection TO @role@;
GRANT UPDATE (route) ON @schema@.outbox_request TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_lock_requests TO @role@;
