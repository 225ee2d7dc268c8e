package codec

import (
	"errors"
	"fmt"
	"io/fs"
	"reflect"
)

// ErrTooLarge means that a value is over a [Limit].
var ErrTooLarge = errors.New("workload: too large")

// Limit is a limit on the size of a value.
type Limit struct {
	Option string // the field of workload.Options that sets it
	Bytes  int
}

// Check returns an error that wraps [ErrTooLarge] if size is over the limit.
func (l Limit) Check(what string, size int) error {
	if size <= l.Bytes {
		return nil
	}
	return fmt.Errorf("%w: %s has %d bytes, and Options.%s is %d", ErrTooLarge, what, size, l.Option, l.Bytes)
}

// HasSize reports whether SizeOf could be other than 0 for a T.
func HasSize[T any]() bool {
	switch t := reflect.TypeFor[T](); t.Kind() {
	case reflect.String, reflect.Slice, reflect.Pointer, reflect.Interface:
		return true
	default:
		return reflect.PointerTo(t).NumMethod() > 0
	}
}

// SizeOf returns the size in bytes of a value that stays in memory, or 0 if it does not tell.
func SizeOf[T any](p *T) int {
	for v := reflect.ValueOf(p); ; v = v.Elem() {
		switch v.Kind() {
		case reflect.String:
			return v.Len()
		case reflect.Slice:
			if v.Type().Elem().Kind() == reflect.Uint8 {
				return v.Len()
			}
		case reflect.Pointer, reflect.Interface:
			if v.IsNil() {
				return 0
			}
			switch sized := v.Interface().(type) {
			case fs.FileInfo: // its Size is the file's
				return 0
			case interface{ Size() int }:
				return sized.Size()
			case interface{ Size() int64 }:
				return int(min(sized.Size(), int64(^uint(0)>>1)))
			}
			continue
		}
		return 0
	}
}
