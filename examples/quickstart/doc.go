// Command quickstart is the README's program: it enqueues one event, relays it
// to standard output and stops. It needs a migrated database at POSTERN_DATABASE_URL.
package main
