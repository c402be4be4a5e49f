GRANT INSERT, UPDATE, DELETE ON @schema@.inbox_lineage, @schema@.inbox_seed TO @role@;
