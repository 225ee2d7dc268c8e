package lifecycle

import (
	"runtime"
	"strings"

	"github.com/belfry-go/belfry/internal/safe"
)

// Callback calls an observer that the user supplied, and returns its panic as an error. If the
// observer calls Stop or Drain of this Life, they begin stopping and return: it runs on a worker,
// so they would wait for ever.
//
// An observer has no context that could tell them so, as a job has, and Go has no goroutine-local
// storage. So Callback leaves the Life's ID on the stack, as one call for each binary digit.
// Reading the goroutine's ID from runtime.Stack would cost microseconds for each event.
func (l *Life) Callback(fn func()) error {
	l.callbacks.Add(1)
	defer l.callbacks.Add(-1)
	return safe.Call(func() error {
		beginID(l.id, fn)
		return nil
	})
}

func beginID(id uint64, fn func())   { spellID(id, fn) }
func digitZero(id uint64, fn func()) { spellID(id, fn) }
func digitOne(id uint64, fn func())  { spellID(id, fn) }

// spellID calls fn beneath the digits of id, the highest innermost.
func spellID(id uint64, fn func()) {
	switch {
	case id == 0:
		fn()
	case id%2 == 0:
		digitZero(id/2, fn)
	default:
		digitOne(id/2, fn)
	}
}

// inCallback reports whether this Life's Callback is among the callers.
func (l *Life) inCallback() bool {
	if l.callbacks.Load() == 0 {
		return false
	}
	var id uint64
	frames := runtime.CallersFrames(callers())
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		switch _, name, _ := strings.Cut(frame.Function, "/internal/lifecycle."); name {
		case "digitZero":
			id *= 2
		case "digitOne":
			id = id*2 + 1
		case "beginID":
			if id == l.id {
				return true
			}
			id = 0
		}
	}
	return false
}

// callers returns the whole stack, however deep.
func callers() []uintptr {
	for size := 256; ; size *= 4 {
		pcs := make([]uintptr, size)
		if n := runtime.Callers(0, pcs); n < size {
			return pcs[:n]
		}
	}
}
