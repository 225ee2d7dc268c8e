package workload_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/big"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload"
)

func TestMethodsOnAPointerEncodeEveryValue(t *testing.T) {
	type sum struct{ Total big.Int }
	onStores(t, func(t *testing.T, o Options) {
		s, kind := started(t, o), workload.NewKind[any, sum]("sum", TaskOptions{})
		ok(t, kind.Handle(s, func(ctx context.Context, task *Task, _ any) (sum, error) {
			return sum{*big.NewInt(3)}, task.Checkpoint(ctx, sum{*big.NewInt(2)})
		}))
		r := must(kind.Submit(bg, s, sum{*big.NewInt(1)}, TaskOptions{}))
		must(r.Await(bg))
		equal(t, "contents", fmt.Sprintf("%s", must(s.Contents(bg, r.ID()))), `{{"Total":1} {"Total":2} {"Total":3}}`)
	})
}

func TestDataThatJSONWouldDropIsRefused(t *testing.T) {
	type hidden struct{ n int }
	type shown struct{ Err error }
	s, kind := unstarted(t, Options{}), workload.NewKind[any, int]("any", TaskOptions{})
	for _, args := range []any{
		hidden{1}, &hidden{1}, []hidden{{}, {1}}, map[string]any{"a": hidden{1}}, map[string]big.Int{"a": *big.NewInt(1)},
		shown{errBoom}, struct{ shown }{shown{errBoom}},
	} {
		is(t, errOf(kind.Submit(bg, s, args, TaskOptions{})), nil, "no exported fields")
	}
	for _, args := range []any{"\xff", []string{"\xff"}, map[string]int{"\xff": 1}, &struct{ Text any }{"\xff"}} {
		is(t, errOf(kind.Submit(bg, s, args, TaskOptions{})), nil, "not valid UTF-8")
	}
	ok(t, errOf(kind.Submit(bg, s, map[string]any{"raw": json.RawMessage(`"\ufffd"`)}, TaskOptions{})))
	type leftOut struct {
		shown   `json:"-"`
		Skipped hidden `json:"-"`
		private hidden
		Unset   hidden
		When    time.Time
	}
	for _, args := range []any{nil, struct{}{}, "{}", map[int]int{}, leftOut{shown{errBoom}, hidden{1}, hidden{1}, hidden{}, time.Now()}} {
		ok(t, errOf(kind.Submit(bg, s, args, TaskOptions{})))
	}
}
