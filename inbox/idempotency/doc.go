// Package idempotency runs a command once per caller and idempotency key,
// however often a client sends it.
//
// The record of the command and its response are written in the business
// transaction, so they exist if and only if its effect does. There is no lease
// to expire and nothing to clean up after a crash.
//
// [Store.Do] guards any function. [Middleware] guards HTTP handlers by the
// Idempotency-Key header.
package idempotency
