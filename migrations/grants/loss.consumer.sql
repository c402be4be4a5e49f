GRANT SELECT, INSERT ON @schema@.inbox_loss TO @role@;
GRANT SELECT, INSERT, UPDATE ON @schema@.inbox_bookmark TO @role@;
