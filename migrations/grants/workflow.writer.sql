GRANT INSERT ON @schema@.workflow_record TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.record_command, @schema@.replace_command, @schema@.command_differs TO @role@;
