-- Says that a name begins or ends with an invisible character, or returns null.
-- It looks at the name's UTF-8 bytes, which are the same in every database encoding.
CREATE OR REPLACE FUNCTION @schema@.name_problem(field text, name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    invisible constant text := '([01].|20|7f|c2[89].|c2a[0d]|cd8f|d89c|e1859f|e185a0|e19a80|e19eb[45]|e1a08e|e2808.|'
        'e280a[89a-f]|e2819f|e281a.|e2a080|e38080|e385a4|efbbbf|efbea0|efbfb[0-9ab]|f3a08[01]..)';
BEGIN
    IF encode(convert_to(name, 'UTF8'), 'hex') ~ ('^' || invisible || '|' || invisible || '$') THEN
        RETURN format('%s "%s" begins or ends with an invisible character', field,
            replace(replace(replace(encode(convert_to(name, 'UTF8'), 'escape'), E'\r', E'\\r'), E'\n', E'\\n'), E'\t', E'\\t'));
    END IF;
    RETURN NULL;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.name_problem TO PUBLIC;
