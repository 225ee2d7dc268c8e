package workload

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
)

func checkSize(what string, size int, option string, limit int) error {
	if size <= limit {
		return nil
	}
	return fmt.Errorf("%w: %s has %d bytes, and Options.%s is %d", ErrTooLarge, what, size, option, limit)
}

// encode returns v as JSON, if that is within the limit and keeps v's text as it is.
func encode(what string, v any, option string, limit int) ([]byte, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("workload: encoding %s: %w", what, err)
	}
	if err := checkSize(what, len(data), option, limit); err != nil {
		return nil, err
	}
	if string(data) == "{}" && opaque(reflect.TypeOf(v)) {
		return nil, fmt.Errorf("workload: %s has no exported fields, so JSON would keep none of it", what)
	}
	if mangled(v, data) {
		return nil, fmt.Errorf("workload: %s holds text that is not valid UTF-8, which JSON would alter: use []byte", what)
	}
	return data, nil
}

// opaque reports whether t holds data, all of which json.Marshal leaves out in silence.
func opaque(t reflect.Type) bool {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.Kind() == reflect.Struct && t.Size() > 0 && !reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()) &&
		!slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported)
}

// mangled reports whether json.Marshal has replaced invalid UTF-8 in v, which it does in silence.
// It writes an escape for that, and the character itself for a true U+FFFD, so the escapes that it
// added are those that a round trip loses.
func mangled(v any, data []byte) bool {
	escape := []byte(`\ufffd`)
	n := bytes.Count(data, escape)
	if n == 0 {
		return false
	}
	back := reflect.New(reflect.TypeOf(v)).Interface()
	if json.Unmarshal(data, back) != nil {
		return true
	}
	again, err := json.Marshal(back)
	return err != nil || bytes.Count(again, escape) < n
}

func decode(what string, data []byte, into any) error {
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("workload: decoding %s: %w", what, err)
	}
	return nil
}

// hasSize reports whether sizeOf could be other than 0 for a T.
func hasSize[T any]() bool {
	switch t := reflect.TypeFor[T](); t.Kind() {
	case reflect.String, reflect.Slice, reflect.Pointer, reflect.Interface:
		return true
	default:
		return reflect.PointerTo(t).NumMethod() > 0
	}
}

// sizeOf returns the size in bytes of a value that stays in memory, or 0 if it does not tell.
func sizeOf[T any](p *T) int {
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
