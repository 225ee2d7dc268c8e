// Package codec turns the arguments, results and checkpoints of tasks into JSON and back. It refuses
// what would not come back as it went in.
package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
)

// Encode returns v as JSON, if that is within the limit and keeps v's text as it is.
func Encode(what string, v any, limit Limit) ([]byte, error) {
	v = byPointer(v)
	data, err := json.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("workload: encoding %s: %w", what, err)
	}
	if err := limit.Check(what, len(data)); err != nil {
		return nil, err
	}
	if bytes.Contains(data, []byte("{}")) || bytes.Contains(data, []byte(`\ufffd`)) { // the traces of a loss
		if err := checkLoss(reflect.ValueOf(v)); err != nil {
			return nil, fmt.Errorf("workload: %s %w", what, err)
		}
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
func Decode(what string, data []byte, into any) error {
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("workload: decoding %s: %w", what, err)
	}
	return nil
}
