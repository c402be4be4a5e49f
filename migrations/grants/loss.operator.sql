GRANT UPDATE, DELETE ON @schema@.inbox_loss, @schema@.inbox_bookmark TO @role@;
