// Package inboxdb holds every statement on the inbox's tables and on the
// idempotency records. The rules that must hold under concurrency are SQL
// functions, in migrations/functions, so that each step is one round trip.
//
// A [Consumer] and [Records] work in the application's transactions, through any
// driver. The plain functions serve reports and repairs, in a bounded transaction.
package inboxdb
