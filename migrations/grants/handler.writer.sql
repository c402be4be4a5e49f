GRANT EXECUTE ON FUNCTION @schema@.guard_transaction, @schema@.close_guard, @schema@.inbox_refuse_commit TO @role@;
