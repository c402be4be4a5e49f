-- Hashes what makes a command a repeat: type, tenant, business key and dedup key.
CREATE OR REPLACE FUNCTION @schema@.command_hash(text, text, text, text)
RETURNS bytea LANGUAGE sql STABLE
RETURN sha256(convert_to(jsonb_build_array($1, coalesce($2, ''), $3, $4)::text, 'UTF8'));
