GRANT SELECT ON @schema@.idempotency_record TO @role@;
