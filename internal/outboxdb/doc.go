// Package outboxdb holds every statement on the outbox's tables, and on the records
// of what operators did.
//
// The relay's are methods of [DB]. Those of reports, repairs and checks are functions
// of a bounded transaction, which their caller opens. They return values, and leave
// the words for an operator to that caller.
package outboxdb
