package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// decodeError has a text of its own in place of its cause's, which may quote the data.
type decodeError struct {
	text  string
	cause error
}

func (e *decodeError) Error() string { return e.text }
func (e *decodeError) Unwrap() error { return e.cause }

// maxPath is how many levels explain goes down. Each costs a pass over the data.
const maxPath = 16

// explain says where data does not fit a type, using only names from the type.
//
// It finds the place by decoding ever smaller parts. The errors of encoding/json are of no use for
// that: one from an UnmarshalJSON method has no field, and since Go 1.27 a field has map keys in it.
func explain(data []byte, t reflect.Type) string {
	if !json.Valid(data) {
		return fmt.Sprintf("it is not valid JSON, or is nested more than %d deep", maxDepth)
	}
	p := part{data: data, typ: t}
	path := ""
	for range maxPath {
		inner, found := p.firstMisfit()
		if !found {
			break
		}
		p, path = inner, path+inner.step
	}
	text := fmt.Sprintf("cannot unmarshal a JSON %s into a Go %v", p.sort(), p.typ)
	if path == "" {
		return text
	}
	return fmt.Sprintf("field %s: %s", strings.TrimPrefix(path, "."), text)
}

// part is a JSON value, and the type that it is meant for.
type part struct {
	data []byte // nil for the key of a map
	typ  reflect.Type
	step string // how the path goes on to it
}

func (p part) fits() bool { return unmarshal(p.data, reflect.New(p.typ)) == nil }

// firstMisfit returns a part of p that does not decode, if the fault is not with p as a whole.
func (p part) firstMisfit() (part, bool) {
	t := p.typ
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if shapeOf(t).unmarshals {
		return part{}, false
	}
	switch t.Kind() {
	case reflect.Slice, reflect.Array:
		var elements []json.RawMessage
		_ = json.Unmarshal(p.data, &elements) // there are none if it is no array
		for i, element := range elements {
			if inner := (part{data: element, typ: t.Elem()}); !inner.fits() {
				inner.step = fmt.Sprintf("[%d]", i)
				return inner, true
			}
		}
	case reflect.Struct, reflect.Map:
		var members map[string]json.RawMessage
		_ = json.Unmarshal(p.data, &members) // there are none if it is no object
		for _, name := range slices.Sorted(maps.Keys(members)) {
			alone, _ := json.Marshal(map[string]json.RawMessage{name: members[name]})
			if !(part{data: alone, typ: t}).fits() {
				return memberOf(t, name, members[name])
			}
		}
	}
	return part{}, false
}

// memberOf returns the part at fault in a member of an object that does not decode.
func memberOf(t reflect.Type, name string, data []byte) (part, bool) {
	if t.Kind() == reflect.Map {
		value := part{data, t.Elem(), "[...]"}
		if value.fits() {
			return part{typ: t.Key()}, true
		}
		return value, true
	}
	members := shapeOf(t).members
	i := slices.IndexFunc(members, func(m member) bool { return m.name == name })
	if i < 0 {
		i = slices.IndexFunc(members, func(m member) bool { return strings.EqualFold(m.name, name) })
	}
	if i < 0 {
		return part{}, false
	}
	return part{data, members[i].typ, "." + members[i].name}, true
}

// sort names the JSON type of a part.
func (p part) sort() string {
	if p.data == nil {
		return "key"
	}
	switch bytes.TrimSpace(p.data)[0] {
	case '"':
		return "string"
	case '{':
		return "object"
	case '[':
		return "array"
	case 't', 'f':
		return "boolean"
	case 'n':
		return "null"
	default:
		return "number"
	}
}
