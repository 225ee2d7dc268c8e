package workflow

import (
	"bytes"
	"context"
	"reflect"
	"runtime"
)

// Two rules depend on which goroutine makes a call, and no context can say that: a handler's goroutines may all
// pass the same one, and so may the functions of its steps. So these two questions are put to the stack. Neither
// is asked on the way of an ordinary step.

// isInStep reports whether the caller is inside one of the run's steps. The context says so, unless the step's
// function has used the handler's context in place of its own. That is an easy slip, and it looks just like a
// step of another goroutine, which is allowed.
func (r *Run) isInStep(ctx context.Context) bool {
	return ctx.Value(stepKey{r}) != nil || r.hasRunningStep() && isCalledByRunStep()
}

// runStep is on the stack of every step's function.
//
//go:noinline
func runStep(ctx context.Context, step Step) error { return step.Run(ctx) }

var runStepEntry = reflect.ValueOf(runStep).Pointer()

func isCalledByRunStep() bool {
	var stack [64]uintptr
	for skip := 0; ; skip += len(stack) {
		n := runtime.Callers(skip, stack[:])
		for _, pc := range stack[:n] {
			if runtime.FuncForPC(pc-1).Entry() == runStepEntry {
				return true
			}
		}
		if n < len(stack) {
			return false
		}
	}
}

// goroutineID returns the number in the first line of a stack trace. Nothing else tells a goroutine that has
// ignored its own ErrSuspended from one that has never seen it, and only for the second must the handler be
// called again at once.
func goroutineID() string {
	var trace [32]byte
	id, _, _ := bytes.Cut(trace[:runtime.Stack(trace[:], false)], []byte(" ["))
	return string(id)
}
