// Package timeorder picks one of two times, as the built-in min and max do for numbers.
package timeorder

import "time"

// Later returns the later time, or a if they are equal.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Earlier returns the earlier time, or a if they are equal.
func Earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
