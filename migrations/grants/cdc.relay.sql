GRANT SELECT, UPDATE (state) ON @schema@.outbox_cdc TO @role@;
GRANT SELECT ON @schema@.outbox_cdc_slot TO @role@;
