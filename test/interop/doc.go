// Package interop tests Postern against other projects' clients, and its modules
// against each other. Here their dependencies stay out of users' module graphs.
package interop
