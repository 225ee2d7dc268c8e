// Package codec turns the arguments, results and checkpoints of tasks into JSON and back. It is
// encoding/json with three differences:
//
//   - It refuses to write what would not come back as it went in.
//   - A number that is read into an interface keeps its value, even if a float64 cannot hold it.
//   - An error in decoding never quotes the data, since errors are shown to people who may not see that.
package codec

import (
	"encoding/json"
	"fmt"
	"reflect"
)

// Encode returns v as JSON. In errors, what names the value, as in "the result".
func Encode(what string, v any, limit Limit) ([]byte, error) {
	v = byPointer(v)
	data, err := json.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("workload: encoding %s: %w", what, err)
	}
	if err := limit.Check(what, len(data)); err != nil {
		return nil, err
	}
	data, err = verify(reflect.ValueOf(v), data)
	if err != nil {
		return nil, fmt.Errorf("workload: %s %w", what, err)
	}
	if err := limit.Check(what, len(data)); err != nil { // it may have grown
		return nil, err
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

// Decode reads data into the value that into points to.
//
// A number in an interface becomes a float64, as usual, with two exceptions. An integer beyond ±2^53
// becomes an int64 or else a uint64, and any other number that a float64 would change a json.Number.
func Decode(what string, data []byte, into any) error {
	target := reflect.ValueOf(into)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		return fmt.Errorf("workload: decoding %s: %w", what, &json.InvalidUnmarshalError{Type: reflect.TypeOf(into)})
	}
	if err := unmarshal(data, target); err != nil {
		return &decodeError{fmt.Sprintf("workload: decoding %s: %s", what, explain(data, target.Type().Elem())), err}
	}
	return nil
}
