GRANT SELECT ON @schema@.inbox_lineage, @schema@.inbox_seed TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_begin TO @role@;
