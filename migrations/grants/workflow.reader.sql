GRANT SELECT ON @schema@.workflow_record, @schema@.workflow_command, @schema@.workflow_done TO @role@;
