package pg

// CauseSQL is a fingerprint of an error message, in eight hexadecimal digits. It leaves
// out the words that hold a digit, so that messages which differ only in ids, numbers,
// times and addresses have the same one.
func CauseSQL(message string) string {
	return `lpad(to_hex(hashtext(regexp_replace(coalesce(` + message + `, '') COLLATE "C", '[A-Za-z_-]*[0-9][A-Za-z0-9_-]*', '#', 'g'))), 8, '0')`
}
