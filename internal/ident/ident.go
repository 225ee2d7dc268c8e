// Package ident checks names, and makes up the identities that schedules and tasks both need.
package ident

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ErrMissing is the fault of an empty name.
var ErrMissing = errors.New("is missing")

// CheckName accepts what is safe as a name in any store, log or metric. Its error is a predicate:
// it reads on from the name's role.
func CheckName(name string) error {
	const limit = 200
	switch {
	case name == "":
		return ErrMissing
	case len(name) > limit:
		return fmt.Errorf("has %d bytes, over the limit of %d", len(name), limit)
	}
	for i := range len(name) {
		switch c := name[i]; {
		case c >= ' ' && c <= '~':
		case !utf8.ValidString(name):
			return errors.New("is not valid UTF-8")
		case strings.ContainsFunc(name, unicode.IsControl):
			return errors.New("has a control character")
		default:
			return nil
		}
	}
	return nil
}

// Instance returns this process's default label.
func Instance() string {
	host, _ := os.Hostname() // the process ID is label enough without it
	return fmt.Sprintf("%.150s:%d", host, os.Getpid())
}

// NewVersion is positive, and random so that a store which lost its data does not repeat one.
func NewVersion() int64 { return 1 + rand.Int64N(math.MaxInt64) }
