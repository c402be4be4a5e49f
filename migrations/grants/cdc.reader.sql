GRANT SELECT ON @schema@.outbox_cdc, @schema@.outbox_cdc_slot TO @role@;
