package codec

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strconv"
	"strings"
)

// maxSafeInteger is the integer up to which a float64 holds them all.
const maxSafeInteger = 1 << 53

// isLargeInteger reports whether a JSON number is written as an integer, and is beyond maxSafeInteger.
func isLargeInteger(number []byte) bool {
	digits := bytes.TrimPrefix(number, []byte("-"))
	if len(digits) < len("9007199254740992") || bytes.ContainsAny(digits, ".eE") {
		return false
	}
	n, err := strconv.ParseUint(string(digits), 10, 64)
	return err != nil || n > maxSafeInteger
}

// fitsFloat reports whether a JSON number should be read into an interface as a float64.
func fitsFloat(number []byte) bool {
	const safeDigits = 15 // a float64 keeps any decimal that has no more
	if len(number) <= safeDigits && !bytes.ContainsAny(number, "eE") {
		return true
	}
	if isLargeInteger(number) {
		return false
	}
	f, err := strconv.ParseFloat(string(number), 64)
	return err == nil && significantDigits(string(number)) == significantDigits(strconv.FormatFloat(f, 'e', -1, 64))
}

func significantDigits(number string) string {
	if exponent := strings.IndexAny(number, "eE"); exponent >= 0 {
		number = number[:exponent]
	}
	return strings.Trim(strings.Replace(number, ".", "", 1), "-0")
}

// anyNumber reports whether test is true of a number in data.
func anyNumber(data []byte, test func(number []byte) bool) bool {
	for token := range tokens(data) {
		if isNumber(token) && test(token) {
			return true
		}
	}
	return false
}

func exceedsFloat(number []byte) bool { return !fitsFloat(number) }

// unmarshal is json.Unmarshal with the numbers that [Decode] describes.
func unmarshal(data []byte, target reflect.Value) error {
	if !shapeOf(target.Type()).hasInterface || !anyNumber(data, exceedsFloat) || !json.Valid(data) {
		return json.Unmarshal(data, target.Interface())
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(target.Interface()); err != nil {
		return err
	}
	convertNumbers(target, map[visit]bool{})
	return nil
}

// visit is a pointer or a map that has been followed. A target may have been given with cycles in it.
type visit struct {
	address uintptr
	typ     reflect.Type
}

// convertNumbers replaces each json.Number that the decoder has put in an interface.
func convertNumbers(v reflect.Value, seen map[visit]bool) {
	if !v.IsValid() {
		return
	}
	shape := shapeOf(v.Type())
	if !shape.hasInterface || shape.unmarshals {
		return
	}
	if v.Kind() == reflect.Pointer || v.Kind() == reflect.Map {
		here := visit{v.Pointer(), v.Type()}
		if seen[here] {
			return
		}
		seen[here] = true
	}

	switch v.Kind() {
	case reflect.Interface:
		if number, ok := v.Interface().(json.Number); ok && v.CanSet() && v.NumMethod() == 0 {
			v.Set(reflect.ValueOf(valueOfNumber(number)))
		} else {
			convertNumbers(v.Elem(), seen)
		}
	case reflect.Pointer:
		convertNumbers(v.Elem(), seen)
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			convertNumbers(v.Index(i), seen)
		}
	case reflect.Map:
		element := reflect.New(v.Type().Elem()).Elem() // those in the map cannot be set
		for entries := v.MapRange(); entries.Next(); {
			element.SetIterValue(entries)
			convertNumbers(element, seen)
			v.SetMapIndex(entries.Key(), element)
		}
	case reflect.Struct:
		for _, m := range shape.members {
			field, _ := v.FieldByIndexErr(m.index) // invalid behind a nil pointer
			convertNumbers(field, seen)
		}
	}
}

func valueOfNumber(number json.Number) any {
	if f, err := number.Float64(); err == nil && fitsFloat([]byte(number)) {
		return f
	}
	if n, err := number.Int64(); err == nil {
		return n
	}
	if n, err := strconv.ParseUint(string(number), 10, 64); err == nil {
		return n
	}
	return number
}
