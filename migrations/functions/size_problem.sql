-- Says what is wrong with a value of this size, or returns null.
CREATE OR REPLACE FUNCTION @schema@.size_problem(field text, size bigint, most integer, required boolean DEFAULT false)
RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN size > most THEN field || ' is ' || size::text || ' bytes; the limit is ' || most::text
            WHEN required AND coalesce(size, 0) = 0 THEN field || ' is empty' END;
