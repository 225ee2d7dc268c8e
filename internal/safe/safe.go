// Package safe contains panics and runtime.Goexit in code that users supply.
package safe

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// PanicError is a panic or a runtime.Goexit, with the stack on which it happened.
type PanicError struct {
	Value any // nil for runtime.Goexit
	Stack []byte
}

// Error gives the cause on its first line, and the stack after it.
func (e *PanicError) Error() string {
	if e.Value == nil {
		return fmt.Sprintf("runtime.Goexit was called\n\n%s", e.Stack)
	}
	return fmt.Sprintf("panic: %v\n\n%s", e.Value, e.Stack)
}

// Unwrap returns the panic's value if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// Do calls fn and then, however fn ends, calls then with its error or a [*PanicError]. That error
// has passed [Probe].
//
// Nothing can stop a runtime.Goexit: then still runs, but Do does not return. A goroutine that
// must live on restarts itself from a deferred call.
func Do(fn func() error, then func(error)) {
	var err error
	returned := false
	defer func() {
		if !returned {
			err = &PanicError{Value: harmless(recover()), Stack: debug.Stack()}
		}
		then(err)
	}()
	err = fn()
	if err != nil {
		Probe(err)
	}
	returned = true
}

// Probe calls the methods of err and of all that it wraps. An error that holds a nil pointer then
// panics here, under [Do], and not in the code that handles it.
func Probe(err error) {
	_, _, _ = err.Error(), errors.Is(err, unmatched{}), errors.As(err, new(unmatched))
}

type unmatched struct{}

func (unmatched) Error() string { return "" }

// harmless returns a panic's value, or its text if it is an error that fails [Probe].
func harmless(value any) (kept any) {
	defer func() {
		if recover() != nil {
			kept = fmt.Sprint(value)
		}
	}()
	if err, ok := value.(error); ok {
		Probe(err)
	}
	return value
}

// Call returns fn's error, or a [*PanicError] if it panics.
func Call(fn func() error) (err error) {
	Do(fn, func(e error) { err = e })
	return err
}
