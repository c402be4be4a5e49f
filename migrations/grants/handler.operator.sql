GRANT EXECUTE ON FUNCTION @schema@.inbox_unapply TO @role@;
