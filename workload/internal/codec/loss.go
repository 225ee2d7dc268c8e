package codec

import (
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"unicode/utf8"
)

var errInvalidText = errors.New("holds text that is not valid UTF-8, which JSON would alter: use []byte")

// checkLoss finds in v what json.Marshal loses in silence: invalid UTF-8, and the data of a struct
// that has no exported field.
func checkLoss(v reflect.Value) (err error) {
	if !v.IsValid() {
		return nil
	}
	shape := shapeOf(v.Type())
	if shape.marshals || shape.pointerMarshals && v.CanAddr() {
		return nil
	}
	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return errInvalidText
		}
	case reflect.Pointer, reflect.Interface:
		return checkLoss(v.Elem())
	case reflect.Slice, reflect.Array:
		for i := 0; !shape.numbers && i < v.Len() && err == nil; i++ {
			err = checkLoss(v.Index(i))
		}
	case reflect.Map:
		for entries := v.MapRange(); err == nil && entries.Next(); {
			err = cmp.Or(checkLoss(entries.Key()), checkLoss(entries.Value()))
		}
	case reflect.Struct:
		if shape.opaque && !v.IsZero() {
			return fmt.Errorf("holds a %v, which has no exported fields, so JSON would keep none of it", v.Type())
		}
		for _, index := range shape.members {
			field, _ := v.FieldByIndexErr(index) // invalid behind a nil pointer
			err = cmp.Or(err, checkLoss(field))
		}
	}
	return err
}

// shape is what checkLoss needs to know of a type.
type shape struct {
	marshals, pointerMarshals bool    // by a method
	numbers                   bool    // are its elements
	opaque                    bool    // no field is exported
	members                   [][]int // the fields that JSON keeps
}

var shapes sync.Map // by reflect.Type

func shapeOf(t reflect.Type) *shape {
	if known, ok := shapes.Load(t); ok {
		return known.(*shape)
	}
	s := &shape{marshals: marshals(t), pointerMarshals: marshals(reflect.PointerTo(t))}
	switch t.Kind() {
	case reflect.Slice, reflect.Array:
		s.numbers = t.Elem().Kind() <= reflect.Float64
	case reflect.Struct:
		fields := reflect.VisibleFields(t)
		s.opaque = !slices.ContainsFunc(fields, reflect.StructField.IsExported)
		for _, f := range fields {
			if isMember(t, f) {
				s.members = append(s.members, f.Index)
			}
		}
	}
	shapes.Store(t, s)
	return s
}

func marshals(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// isMember reports whether f, a visible field of t, is in its JSON. An embedded struct is there by
// its fields, which are visible too.
func isMember(t reflect.Type, f reflect.StructField) bool {
	for i := range f.Index {
		if t.FieldByIndex(f.Index[:i+1]).Tag.Get("json") == "-" {
			return false
		}
	}
	return f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct && f.Type.Kind() != reflect.Pointer)
}
