GRANT SELECT ON @schema@.outbox_cdc TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.cdc_first_refused TO @role@;
