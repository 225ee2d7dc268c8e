package codec

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// shape is what this package needs to know of a type.
type shape struct {
	marshals, pointerMarshals bool // by a method of its own
	unmarshals                bool // likewise, on its pointer
	hasInterface, hasFloat    bool // anywhere inside

	// For a struct:
	opaque  bool // no field is exported
	members []member
}

// member is a field of a struct that JSON keeps.
type member struct {
	name  string // in JSON
	index []int
	typ   reflect.Type
}

var shapes sync.Map // by reflect.Type

func shapeOf(t reflect.Type) *shape {
	if known, ok := shapes.Load(t); ok {
		return known.(*shape)
	}
	pointer := reflect.PointerTo(t)
	s := &shape{
		marshals:        implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t),
		pointerMarshals: implements[json.Marshaler](pointer) || implements[encoding.TextMarshaler](pointer),
		unmarshals:      implements[json.Unmarshaler](pointer) || implements[encoding.TextUnmarshaler](pointer),
	}
	s.noteContents(t, map[reflect.Type]bool{})
	if t.Kind() == reflect.Struct {
		fields := reflect.VisibleFields(t)
		s.opaque = !slices.ContainsFunc(fields, reflect.StructField.IsExported)
		for _, field := range fields {
			if name, ok := memberName(t, field); ok {
				s.members = append(s.members, member{name, field.Index, field.Type})
			}
		}
	}
	shapes.Store(t, s)
	return s
}

func implements[I any](t reflect.Type) bool { return t.Implements(reflect.TypeFor[I]()) }

func (s *shape) noteContents(t reflect.Type, seen map[reflect.Type]bool) {
	if seen[t] {
		return
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Interface:
		s.hasInterface = true
	case reflect.Float32, reflect.Float64:
		s.hasFloat = true
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		s.noteContents(t.Elem(), seen)
	case reflect.Struct:
		for i := range t.NumField() {
			s.noteContents(t.Field(i).Type, seen)
		}
	}
}

// memberName returns the name that a visible field of t has in JSON, if it is there.
func memberName(t reflect.Type, field reflect.StructField) (string, bool) {
	for depth := 1; depth < len(field.Index); depth++ {
		if !isFlattened(t.FieldByIndex(field.Index[:depth])) {
			return "", false
		}
	}
	if field.Tag.Get("json") == "-" || isFlattened(field) || !field.IsExported() && !embedsStruct(field) {
		return "", false
	}
	if name := nameInTag(field); name != "" {
		return name, true
	}
	return field.Name, true
}

// isFlattened reports whether JSON has the fields of an embedded struct in its place.
func isFlattened(field reflect.StructField) bool {
	return embedsStruct(field) && nameInTag(field) == ""
}

func embedsStruct(field reflect.StructField) bool {
	t := field.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return field.Anonymous && t.Kind() == reflect.Struct
}

func nameInTag(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}
