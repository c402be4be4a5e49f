GRANT SELECT ON @schema@.inbox_loss, @schema@.inbox_bookmark TO @role@;
