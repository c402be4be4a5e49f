GRANT EXECUTE ON FUNCTION @schema@.guard_transaction, @schema@.inbox_unapply TO @role@;
