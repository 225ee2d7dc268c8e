package codec

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"unicode/utf8"
)

var (
	errInvalidText = errors.New("holds text that is not valid UTF-8, which JSON would alter: use []byte")
	errTooDeep     = fmt.Errorf("is nested more than %d deep, so JSON could not read it back", maxDepth)
)

// verify returns an error if data, which is the JSON of v, has lost something of it. Otherwise it
// returns the data to store.
//
// Walking a value costs as much as encoding it, so that is done only if the data shows a need.
func verify(v reflect.Value, data []byte) ([]byte, error) {
	switch {
	case !v.IsValid():
		return data, nil
	case nestsTooDeep(data):
		return nil, errTooDeep
	case !utf8.Valid(data): // from a MarshalJSON method
		return nil, errInvalidText
	}

	shape := shapeOf(v.Type())
	// Invalid text becomes U+FFFD, which Go writes as an escape before 1.27, and as itself since.
	checkText := bytes.Contains(data, []byte(`\ufffd`)) || bytes.Contains(data, []byte("\ufffd"))
	checkNumbers := shape.hasInterface && anyNumber(data, exceedsFloat) || shape.hasFloat && anyNumber(data, isLargeInteger)
	if !checkText && !checkNumbers && !bytes.Contains(data, []byte("{}")) {
		return data, nil
	}
	in := inspection{checkText: checkText, checkNumbers: checkNumbers}
	if in.checkNumbers {
		in.largeFloats, in.largeIntegers = map[string]int{}, map[string]bool{}
	}
	if err := in.walk(v); err != nil {
		return nil, err
	}
	return in.markFloats(data), nil
}

// inspection is one walk over a value.
type inspection struct {
	checkText, checkNumbers bool

	// The numbers beyond maxSafeInteger that it has met, by their JSON.
	largeFloats   map[string]int
	largeIntegers map[string]bool
}

// walk finds what json.Marshal loses in silence: invalid UTF-8, and the data of a struct that has no
// exported field.
func (in *inspection) walk(v reflect.Value) error {
	if !v.IsValid() {
		return nil
	}
	if v.Kind() == reflect.Interface || v.Kind() == reflect.Pointer {
		return in.walk(v.Elem())
	}
	shape := shapeOf(v.Type())
	if in.checkNumbers && shape.unmarshals && shape.hasInterface && roundsNumbers(v) {
		return fmt.Errorf("holds a %v, whose UnmarshalJSON would round a number in it", v.Type())
	}
	if shape.marshals || shape.pointerMarshals && v.CanAddr() {
		if in.checkText && !marshalsValidText(v) {
			return errInvalidText
		}
		return nil
	}

	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return errInvalidText
		}
	case reflect.Slice, reflect.Array:
		return in.walkElements(v)
	case reflect.Map:
		for key, element := range v.Seq2() {
			if err := in.walk(key); err != nil {
				return err
			}
			if err := in.walk(element); err != nil {
				return err
			}
		}
	case reflect.Struct:
		if shape.opaque && !v.IsZero() {
			return fmt.Errorf("holds a %v, which has no exported fields, so JSON would keep none of it", v.Type())
		}
		for _, m := range shape.members {
			field, _ := v.FieldByIndexErr(m.index) // invalid behind a nil pointer
			if err := in.walk(field); err != nil {
				return err
			}
		}
	default:
		in.noteNumber(v)
	}
	return nil
}

func (in *inspection) walkElements(v reflect.Value) error {
	element := v.Type().Elem()
	plainNumbers := element.Kind() <= reflect.Float64 && !shapeOf(element).pointerMarshals
	if plainNumbers && (!in.checkNumbers || element.Kind() == reflect.Uint8) {
		return nil
	}
	for i := range v.Len() {
		if err := in.walk(v.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (in *inspection) noteNumber(v reflect.Value) {
	switch {
	case !in.checkNumbers:
	case v.CanFloat() && math.Abs(v.Float()) >= maxSafeInteger:
		in.largeFloats[strconv.FormatFloat(v.Float(), 'f', -1, v.Type().Bits())]++
	case v.CanInt() && (v.Int() > maxSafeInteger || v.Int() < -maxSafeInteger):
		in.largeIntegers[strconv.FormatInt(v.Int(), 10)] = true
	case v.CanUint() && v.Uint() > maxSafeInteger:
		in.largeIntegers[strconv.FormatUint(v.Uint(), 10)] = true
	}
}

// markFloats adds ".0" to the large floats in data. JSON writes one below 1e21 like an integer, rounded
// to some 17 digits, and Decode would put that integer in an interface.
//
// It leaves digits alone that may also stand for an integer, which could not be read with a point.
func (in *inspection) markFloats(data []byte) []byte {
	if len(in.largeFloats) == 0 {
		return data
	}
	counts := map[string]int{}
	for token := range tokens(data) {
		if isLargeInteger(token) {
			counts[string(token)]++
		}
	}
	var marked []byte
	copied := 0
	for token, end := range tokens(data) {
		count := counts[string(token)]
		if count > 0 && count == in.largeFloats[string(token)] && !in.largeIntegers[string(token)] {
			marked = append(append(marked, data[copied:end]...), ".0"...)
			copied = end
		}
	}
	return append(marked, data[copied:]...)
}

// receiver returns v as the value on which JSON looks for methods, or nil if it cannot be had.
func receiver(v reflect.Value) any {
	if v.CanAddr() {
		v = v.Addr()
	}
	if !v.CanInterface() {
		return nil
	}
	return v.Interface()
}

// marshalsValidText calls a value's own method again, to see its output before JSON has mended it. An
// error is of no interest, as the same call has just succeeded.
func marshalsValidText(v reflect.Value) bool {
	var text []byte
	switch marshaler := receiver(v).(type) {
	case json.Marshaler:
		text, _ = marshaler.MarshalJSON()
	case encoding.TextMarshaler:
		text, _ = marshaler.MarshalText()
	}
	return utf8.Valid(text)
}

// roundsNumbers reports whether a value that decodes itself would lose one of its long numbers. Decode
// has no say in what such a value puts in its interfaces, so the only way to know is to try.
func roundsNumbers(v reflect.Value) bool {
	before, err := json.Marshal(receiver(v))
	if err != nil {
		return false
	}
	decoded := reflect.New(v.Type()).Interface()
	if json.Unmarshal(before, decoded) != nil {
		return false
	}
	after, _ := json.Marshal(decoded)
	kept := map[string]bool{}
	for token := range tokens(after) {
		kept[string(token)] = true
	}
	return anyNumber(before, func(number []byte) bool { return exceedsFloat(number) && !kept[string(number)] })
}
