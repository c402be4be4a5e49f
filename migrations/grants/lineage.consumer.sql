GRANT SELECT ON @schema@.inbox_lineage, @schema@.inbox_seed TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_begin, @schema@.inbox_enter, @schema@.inbox_present_name TO @role@;
