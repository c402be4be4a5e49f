// Package slab allocates many small values at once. Each keeps its neighbours in
// memory, so it suits only those that are dropped at about the same time.
package slab

import (
	"bytes"
	"slices"
)

const (
	values = 64
	size   = 16 << 10
)

// Of hands out values of one type. A nil one allocates each alone.
type Of[T any] struct{ free []T }

// New returns a zero value.
func (s *Of[T]) New() *T {
	if s == nil {
		return new(T)
	}
	if len(s.free) == 0 {
		s.free = slices.Grow(s.free, values)
		s.free = s.free[:cap(s.free)] // The allocator rounds up.
	}
	v := &s.free[0]
	s.free = s.free[1:]
	return v
}

// Bytes hands out byte slices. A nil one allocates each alone.
type Bytes struct{ free []byte }

// Clone is [bytes.Clone]. Appending to the copy leaves its neighbours alone.
func (s *Bytes) Clone(b []byte) []byte {
	n := len(b)
	if s == nil || n == 0 || n > size/4 {
		return bytes.Clone(b)
	}
	if len(s.free) < n {
		s.free = make([]byte, size)
	}
	clone := s.free[:n:n]
	s.free = s.free[copy(clone, b):]
	return clone
}
