GRANT UPDATE (outage) ON @schema@.outbox_checkpoint TO @role@;
