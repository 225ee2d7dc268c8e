package codec

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"
)

var roomy = Limit{"MaxPayload", 1 << 20}

func encode(t *testing.T, v any) []byte {
	t.Helper()
	data, err := Encode("the value", v, roomy)
	if err != nil {
		t.Fatalf("encoding a %T: %v", v, err)
	}
	return data
}

func roundTrip[T any](t *testing.T, v any) T {
	t.Helper()
	var out T
	if err := Decode("the value", encode(t, v), &out); err != nil {
		t.Fatalf("decoding a %T: %v", v, err)
	}
	return out
}

func expectRefused(t *testing.T, v any, reason string) {
	t.Helper()
	if _, err := Encode("the value", v, roomy); err == nil || !strings.Contains(err.Error(), reason) {
		t.Errorf("encoding a %T: got %.200v, want an error with %q", v, err, reason)
	}
}

func expectEqual(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %T %#v, want %T %#v", got, got, want, want)
	}
}

func TestMethodsOnAPointerEncodeEveryValue(t *testing.T) {
	type sum struct{ Total big.Int }
	var boxed any = sum{*big.NewInt(3)}
	for _, v := range []any{boxed, &boxed, &sum{*big.NewInt(3)}} {
		expectEqual(t, string(encode(t, v)), `{"Total":3}`)
	}
}

func TestDataThatJSONWouldDropIsRefused(t *testing.T) {
	type hidden struct{ n int }
	type shown struct{ Err error }
	type named struct {
		shown `json:"inner"`
	}
	failure := errors.New("boom")
	for _, v := range []any{
		hidden{1}, &hidden{1}, []hidden{{}, {1}}, map[string]any{"a": hidden{1}}, map[string]big.Int{"a": *big.NewInt(1)},
		shown{failure}, struct{ shown }{shown{failure}}, named{shown{failure}},
	} {
		expectRefused(t, v, "no exported fields")
	}

	type leftOut struct {
		shown   `json:"-"`
		Skipped hidden `json:"-"`
		private hidden
		Unset   hidden
		When    time.Time
		Big     *big.Int
	}
	for _, v := range []any{nil, struct{}{}, "{}", map[int]int{}, leftOut{shown{failure}, hidden{1}, hidden{1}, hidden{}, time.Now(), big.NewInt(1)}} {
		encode(t, v)
	}
}

type text struct{ s string }

func (t text) MarshalText() ([]byte, error) { return []byte(t.s), nil }

func TestInvalidUTF8IsRefused(t *testing.T) {
	type quoted struct {
		S string `json:",string"`
	}
	holders := func(s string) []any {
		return []any{
			s, []string{s}, map[string]int{s: 1}, &struct{ Text any }{s}, quoted{s},
			text{s}, []*text{{s}}, map[text]int{{s}: 1}, json.RawMessage(`"` + s + `"`), map[string]any{"raw": json.RawMessage(`"` + s + `"`)},
		}
	}
	for _, invalid := range []string{"\xff", "a\xc3", "\xed\xa0\x80", "\ufffd\xff"} {
		for _, v := range holders(invalid) {
			expectRefused(t, v, "not valid UTF-8")
		}
	}
	for _, v := range append(holders("\ufffd"), json.RawMessage(`"\ufffd"`), []any{"\ufffd", []byte("\xff")}) {
		encode(t, v)
	}
}

func TestNumbersInInterfacesAreExact(t *testing.T) {
	huge, _ := new(big.Int).SetString("123456789012345678901234567890", 10)
	for _, tc := range []struct{ in, want any }{
		{int64(1<<53 + 1), int64(1<<53 + 1)},
		{int64(-1<<53 - 1), int64(-1<<53 - 1)},
		{int64(1 << 60), int64(1 << 60)},
		{int64(1152921504606847000), int64(1152921504606847000)}, // which is how JSON writes float64(1<<60)
		{int64(math.MinInt64), int64(math.MinInt64)},
		{uint64(math.MaxUint64), uint64(math.MaxUint64)},
		{time.Duration(math.MaxInt64), int64(math.MaxInt64)},
		{huge, json.Number(huge.String())},
		{json.RawMessage("9007199254740993"), int64(1<<53 + 1)},
		{json.Number("0.12345678901234567890123"), json.Number("0.12345678901234567890123")},
		{json.Number("9007199254740993.0"), json.Number("9007199254740993.0")},
		{json.Number("1e400"), json.Number("1e400")},
		{json.Number("1e-400"), json.Number("1e-400")},

		// As encoding/json has them.
		{7, 7.0}, {int64(1 << 53), float64(1 << 53)}, {0.1, 0.1}, {float32(0.1), 0.1}, {json.Number("1.50E+2"), 150.0}, {json.Number("0e9"), 0.0},
		{math.Pi, math.Pi}, {float64(1 << 60), float64(1 << 60)}, {-1e20, -1e20}, {float32(1e18), 1e18}, {1e21, 1e21},
		{math.MaxFloat64, math.MaxFloat64}, {math.SmallestNonzeroFloat64, math.SmallestNonzeroFloat64},
		{"9007199254740993", "9007199254740993"},
	} {
		type Inner struct{ V any }
		type outer struct {
			*Inner
			List   [1]any
			ByName map[string]Inner
			Typed  json.Number
		}
		build := func(v, small any) outer {
			return outer{&Inner{v}, [1]any{map[string]any{`a"1`: []any{v, small}}}, map[string]Inner{"a": {v}}, "5"}
		}
		expectEqual(t, roundTrip[any](t, tc.in), tc.want)
		expectEqual(t, roundTrip[outer](t, build(tc.in, 1)), build(tc.want, 1.0))
	}
}

func TestRandomNumbersComeBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		integer, float := random.Int64()|1<<54, math.Ldexp(random.NormFloat64(), random.IntN(160)-60)
		expectEqual(t, roundTrip[[]any](t, []any{integer, float, float}), []any{integer, float, float})
	}
}

func TestTypedNumbersAreReadAsBefore(t *testing.T) {
	type both struct {
		Integer int64
		Float   float64
		Quoted  float64 `json:",string"`
		Other   float64
	}
	for _, v := range []both{{1e18, 1e18, 0, 1 << 60}, {1e18, 0, 1e18, 0}} {
		expectEqual(t, roundTrip[both](t, v), v)
	}
	expectEqual(t, roundTrip[struct{ ID int64 }](t, map[string]any{"ID": int64(1<<53 + 1)}).ID, int64(1<<53+1))
}

// loose decodes itself, with float64 for every number.
type loose map[string]any

func (l *loose) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, (*map[string]any)(l)) }

func TestNumberThatAMethodWouldRoundIsRefused(t *testing.T) {
	expectRefused(t, struct{ L loose }{loose{"id": int64(1<<53 + 1)}}, "would round a number")
	encode(t, []any{loose{"id": 1, "float": 1e20}, int64(1<<53 + 1)})
}

func TestTargetWithACycleIsDecoded(t *testing.T) {
	type node struct {
		Next  *node
		Value any
	}
	var n node
	n.Next = &n
	if err := Decode("the value", []byte(`{"Value":9007199254740993}`), &n); err != nil {
		t.Fatal(err)
	}
	expectEqual(t, n.Value, int64(1<<53+1))
}

func TestNestingThatCannotBeReadIsRefused(t *testing.T) {
	nest := func(depth int) any {
		var v any = `]}\"[`
		for i := range depth {
			if i%2 == 0 {
				v = []any{v}
			} else {
				v = map[string]any{"a": v}
			}
		}
		return v
	}
	roundTrip[any](t, nest(maxDepth))
	roundTrip[any](t, []any{strings.Repeat("[", 3*maxDepth), make([]struct{ A int }, 2*maxDepth)})
	expectRefused(t, nest(maxDepth+1), "the value")
	expectRefused(t, []any{json.RawMessage(encode(t, nest(maxDepth)))}, "the value")
}

var errPicky = errors.New("picky")

type picky struct{}

func (*picky) UnmarshalJSON(data []byte) error { return fmt.Errorf("%w about %s", errPicky, data) }

func TestDecodingErrorNamesTheFieldAndNotTheValue(t *testing.T) {
	type Embedded struct{ Deep bool }
	type item struct {
		Count int8 `json:"count"`
	}
	type target struct {
		Embedded
		ID     int
		When   *time.Time
		Own    picky
		Addr   netip.Addr
		Bytes  []byte
		Quoted int `json:",string"`
		Number json.Number
		Items  []item
		ByName map[string]item
		ByID   map[int]string
		ByAddr map[netip.Addr]int
	}
	for data, want := range map[string]string{
		`"secret"`:                             "cannot unmarshal a JSON string into a Go codec.target",
		`{"Deep":true,"id":"secret"}`:          "field ID: cannot unmarshal a JSON string into a Go int",
		`{"ID":4242.5}`:                        "field ID: cannot unmarshal a JSON number into a Go int",
		`{"Deep":["secret"]}`:                  "field Deep: cannot unmarshal a JSON array into a Go bool",
		`{"When":"secret"}`:                    "field When: cannot unmarshal a JSON string into a Go *time.Time",
		`{"Own":{"secret":1}}`:                 "field Own: cannot unmarshal a JSON object into a Go codec.picky",
		`{"Addr":"secret"}`:                    "field Addr: cannot unmarshal a JSON string into a Go netip.Addr",
		`{"Bytes":"secret!"}`:                  "field Bytes: cannot unmarshal a JSON string into a Go []uint8",
		`{"Quoted":"secret"}`:                  "field Quoted: cannot unmarshal a JSON string into a Go int",
		`{"Number":"secret"}`:                  "field Number: cannot unmarshal a JSON string into a Go json.Number",
		`{"Items":[{},{"count":4242}]}`:        "field Items[1].count: cannot unmarshal a JSON number into a Go int8",
		`{"ByName":{"secret":{"count":true}}}`: "field ByName[...].count: cannot unmarshal a JSON boolean into a Go int8",
		`{"ByID":{"secret":"a"}}`:              "field ByID: cannot unmarshal a JSON key into a Go int",
		`{"ByAddr":{"secret":1}}`:              "field ByAddr: cannot unmarshal a JSON key into a Go netip.Addr",
		`{"ID":secret}`:                        "it is not valid JSON, or is nested more than 10000 deep",
		``:                                     "it is not valid JSON, or is nested more than 10000 deep",
	} {
		expectEqual(t, fmt.Sprint(Decode("the arguments", []byte(data), new(target))), "workload: decoding the arguments: "+want)
	}
	expectEqual(t, errors.Is(Decode("it", []byte("1"), new(picky)), errPicky), true)
	for _, into := range []any{nil, 1, (*int)(nil)} {
		var invalid *json.InvalidUnmarshalError
		expectEqual(t, errors.As(Decode("it", []byte("1"), into), &invalid), true)
	}
}

func TestOrdinaryStructAllocatesOnlyWhatJSONDoes(t *testing.T) {
	v := &struct {
		ID    int64
		Name  string
		Share []int
	}{math.MaxInt64, "é", []int{1, 2}}
	plain := testing.AllocsPerRun(200, func() { _, _ = json.Marshal(v) })
	// The race detector drops pooled buffers at random, which the margin is for.
	if got := testing.AllocsPerRun(200, func() { _, _ = Encode("the value", v, roomy) }); got > plain+1 {
		t.Errorf("%v allocations, against %v for json.Marshal", got, plain)
	}
}

func TestLimit(t *testing.T) {
	limit := Limit{"MaxResult", 5}
	_, err := Encode("the result", "abc", limit)
	expectEqual(t, err, nil)
	_, err = Encode("the result", "abcd", limit)
	expectEqual(t, errors.Is(err, ErrTooLarge), true)
	expectEqual(t, err.Error(), "workload: too large: the result has 6 bytes, and Options.MaxResult is 5")
}

type fileInfo struct{ fs.FileInfo }

func (fileInfo) Size() int64 { return 99 }

func TestSizeOf(t *testing.T) {
	word := "four"
	for _, tc := range []struct {
		v    any
		want int
	}{{word, 4}, {&word, 4}, {[]byte("ab"), 2}, {strings.NewReader("abc"), 3}, {[]int{1}, 0}, {nil, 0}, {(*string)(nil), 0}, {fileInfo{}, 0}} {
		expectEqual(t, SizeOf(&tc.v), tc.want)
	}
	expectEqual(t, []bool{HasSize[string](), HasSize[any](), HasSize[strings.Reader](), HasSize[int](), HasSize[struct{ S string }]()}, []bool{true, true, true, false, false})
}
