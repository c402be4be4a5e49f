// Command quickstart is the README's program: a service that accepts quotes over HTTP and
// orders each once, on PostgreSQL alone. It needs a migrated database at POSTERN_DATABASE_URL.
package main
