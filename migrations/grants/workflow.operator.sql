GRANT UPDATE, DELETE ON @schema@.workflow_record TO @role@;
