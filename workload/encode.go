package workload

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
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

func decode(what string, data []byte, into any) error {
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("workload: decoding %s: %w", what, err)
	}
	return nil
}
