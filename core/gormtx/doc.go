// Package gormtx lets Postern work in GORM's transactions: [Of] to enqueue, [Inbox]
// for a consumer, and [Beginner] for idempotent requests. It is a module of its
// own so that only GORM's users link GORM.
package gormtx
