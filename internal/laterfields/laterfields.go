// Package laterfields keeps the members of a stored JSON object that a later release has added, so that
// this release does not lose them when it writes the object back.
package laterfields

import (
	"bytes"
	"encoding/json"
	"maps"
)

// Members holds those members of an object for which a struct has no field.
type Members = map[string]json.RawMessage

// Decode reads a JSON object into a struct, and returns the members that are left over.
func Decode(data []byte, into any) (Members, error) {
	strict := json.NewDecoder(bytes.NewReader(data))
	strict.DisallowUnknownFields()
	if strict.Decode(into) == nil {
		return nil, nil
	}
	if err := json.Unmarshal(data, into); err != nil {
		return nil, err
	}
	var all, known Members
	_ = json.Unmarshal(data, &all) // it has just decoded as an object
	encoded, _ := json.Marshal(into)
	_ = json.Unmarshal(encoded, &known)
	maps.DeleteFunc(all, func(name string, _ json.RawMessage) bool { return known[name] != nil })
	return all, nil
}

// Encode returns a struct as JSON, with the members that Decode left over.
func Encode(value any, later Members) ([]byte, error) {
	data, err := json.Marshal(value)
	if err != nil || len(later) == 0 {
		return data, err
	}
	members := maps.Clone(later)
	_ = json.Unmarshal(data, &members) // it was encoded just now
	return json.Marshal(members)
}
