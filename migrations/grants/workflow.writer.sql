GRANT INSERT ON @schema@.workflow_record TO @role@;
