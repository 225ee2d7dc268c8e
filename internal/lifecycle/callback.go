package lifecycle

import (
	"runtime"
	"strings"

	"github.com/belfry-go/belfry/internal/safe"
)

// Callback calls an observer that the user supplied, and returns its panic as an error. If the
// observer calls Stop or Drain, they begin stopping and return: it runs on a worker, so they
// would wait for ever.
func (l *Life) Callback(fn func()) error {
	l.callbacks.Add(1)
	defer l.callbacks.Add(-1)
	return safe.Call(func() error {
		fn()
		return nil
	})
}

// inCallback reports whether Callback is among the callers. An observer has no context that could
// say so, as a job has.
func (l *Life) inCallback() bool {
	if l.callbacks.Load() == 0 {
		return false
	}
	var pcs [256]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(0, pcs[:])])
	for {
		frame, more := frames.Next()
		if strings.HasSuffix(frame.Function, "/lifecycle.(*Life).Callback") {
			return true
		}
		if !more {
			return false
		}
	}
}
