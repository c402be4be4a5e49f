-- Lets erasure find a tenant's idempotent responses, whatever their scopes are called.
@lock idempotency_record@

-- Null unless the application named the tenant apart from the scope in tenant_id.
-- Empty if a command named a scope and no tenant.
ALTER TABLE @schema@.idempotency_record ADD owner_tenant text COLLATE "C";
