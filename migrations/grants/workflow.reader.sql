GRANT SELECT ON @schema@.workflow_record, @schema@.workflow_command TO @role@;
