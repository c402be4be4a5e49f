GRANT SELECT, INSERT, UPDATE (status, response_status, response_headers, response) ON @schema@.idempotency_record TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.claim_command, @schema@.complete_command TO @role@;
GRANT UPDATE (owner_tenant) ON @schema@.idempotency_record TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.own_command TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.await_standbys TO @role@;
