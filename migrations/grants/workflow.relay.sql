GRANT SELECT, UPDATE, DELETE ON @schema@.workflow_record TO @role@;
GRANT SELECT ON @schema@.workflow_command, @schema@.workflow_done TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.command_hash TO @role@;
