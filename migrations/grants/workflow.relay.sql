GRANT SELECT, UPDATE, DELETE ON @schema@.workflow_record TO @role@;
GRANT SELECT ON @schema@.workflow_command TO @role@;
