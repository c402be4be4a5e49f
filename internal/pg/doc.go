// Package pg is what every part needs of PostgreSQL: connection settings, a
// small pool, the configured schema, and transactions of any driver.
package pg
