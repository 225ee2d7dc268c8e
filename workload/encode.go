package workload

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
)

// encode returns v as JSON, if that is within the limit and keeps v's text as it is.
func encode(what string, v any, option string, limit int) ([]byte, error) {
	v = byPointer(v)
	data, err := json.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("workload: encoding %s: %w", what, err)
	}
	if err := checkSize(what, len(data), option, limit); err != nil {
		return nil, err
	}
	if bytes.Contains(data, []byte("{}")) {
		if t := opaque(reflect.ValueOf(v)); t != nil {
			return nil, fmt.Errorf("workload: %s holds a %v, which has no exported fields, so JSON would keep none of it", what, t)
		}
	}
	if mangled(v, data) {
		return nil, fmt.Errorf("workload: %s holds text that is not valid UTF-8, which JSON would alter: use []byte", what)
	}
	return data, nil
}

// byPointer returns a pointer to v's value. JSON ignores the methods of a *T, such as big.Int's, on
// a T that has no address.
func byPointer(v any) any {
	if p, ok := v.(*any); ok && p != nil {
		v = *p
	}
	value := reflect.ValueOf(v)
	if v == nil || value.Kind() == reflect.Pointer {
		return v
	}
	p := reflect.New(value.Type())
	p.Elem().Set(value)
	return p.Interface()
}

// opaque returns the type of a struct in v that holds data, all of which json.Marshal leaves out in
// silence, or nil.
func opaque(v reflect.Value) reflect.Type {
	if !v.IsValid() || marshals(v.Type()) || v.CanAddr() && marshals(reflect.PointerTo(v.Type())) {
		return nil
	}
	var found reflect.Type
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		found = opaque(v.Elem())
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && found == nil; i++ {
			found = opaque(v.Index(i))
		}
	case reflect.Map:
		for entries := v.MapRange(); found == nil && entries.Next(); {
			found = opaque(entries.Value())
		}
	case reflect.Struct:
		fields := reflect.VisibleFields(v.Type())
		if !v.IsZero() && !slices.ContainsFunc(fields, reflect.StructField.IsExported) {
			return v.Type()
		}
		for _, f := range fields {
			if field, err := v.FieldByIndexErr(f.Index); err == nil && found == nil && isKept(v.Type(), f) {
				found = opaque(field)
			}
		}
	}
	return found
}

func marshals(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// isKept reports whether f, a visible field of t, is a member of its JSON.
func isKept(t reflect.Type, f reflect.StructField) bool {
	for i := range f.Index {
		if t.FieldByIndex(f.Index[:i+1]).Tag.Get("json") == "-" {
			return false
		}
	}
	return f.IsExported() && !f.Anonymous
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
