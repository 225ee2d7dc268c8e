package belfrytest

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

// describe prints a value without the differences that a store is free to make: a time's zone and
// nanoseconds, nil against empty, and a record's Row. It leaves out fields that are zero.
func describe(value any) string { return describeValue(reflect.ValueOf(value)) }

func describeValue(v reflect.Value) string {
	if !v.IsValid() || v.IsZero() {
		return zeroText
	}
	if t, ok := v.Interface().(time.Time); ok {
		if t.IsZero() {
			return zeroText
		}
		return t.UTC().Format("2006-01-02T15:04:05.999999Z")
	}

	var parts []string
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return describeValue(v.Elem())
	case reflect.String:
		return fmt.Sprintf("%q", v.String())
	case reflect.Struct:
		for i := range v.NumField() {
			name, text := v.Type().Field(i).Name, describeValue(v.Field(i))
			if text != zeroText && name != "Row" {
				parts = append(parts, name+":"+text)
			}
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			parts = append(parts, describeValue(key)+":"+describeValue(value))
		}
		slices.Sort(parts)
	case reflect.Slice:
		if v.Type().Elem() == reflect.TypeFor[byte]() && v.Len() > 0 {
			return fmt.Sprintf("%q", v.Bytes())
		}
		for _, element := range v.Seq2() {
			parts = append(parts, describeValue(element))
		}
	default:
		return fmt.Sprint(v.Interface())
	}
	if len(parts) == 0 {
		return zeroText
	}
	return "{" + strings.Join(parts, " ") + "}"
}

const zeroText = "(zero)"
