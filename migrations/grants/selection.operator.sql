GRANT SELECT, INSERT, DELETE ON @schema@.operation_selection TO @role@;
