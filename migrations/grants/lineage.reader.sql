GRANT SELECT ON @schema@.inbox_lineage, @schema@.inbox_seed TO @role@;
