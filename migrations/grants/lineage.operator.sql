GRANT INSERT, UPDATE, DELETE ON @schema@.inbox_lineage, @schema@.inbox_seed TO @role@;
-- Renaming a consumer.
GRANT INSERT, UPDATE, DELETE ON @schema@.inbox_consumer, @schema@.inbox_cutoff, @schema@.retention_policy TO @role@;
GRANT INSERT ON @schema@.inbox_conflict, @schema@.inbox_bookmark TO @role@;
GRANT DELETE ON @schema@.inbox_attempt TO @role@;
GRANT UPDATE (consumer) ON @schema@.inbox_attempt TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_enter TO @role@;
