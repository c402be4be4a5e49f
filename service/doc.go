// Package service runs a process's relays, consumers and HTTP server together, starts
// and stops them in order, and answers health checks for them.
package service
