// Package migrations creates and upgrades Postern's tables.
//
// [Up] applies the embedded migrations. [Scripts] returns the same ones as plain
// SQL for your own migration tool, and [Grants] the least rights that each kind
// of process needs.
package migrations
