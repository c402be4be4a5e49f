GRANT EXECUTE ON FUNCTION @schema@.as_utf8, @schema@.name_problem TO @role@;
