package runlog

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/belfry-go/belfry/internal/plan"
)

func TestALineReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		at := func(label string) time.Time { return time.Unix(0, rapid.Int64Min(0).Draw(t, label)).UTC() }
		want := Run{
			DueAt: at("due"), StartedAt: at("start"), CompletedAt: at("end"), Attempt: rapid.IntMin(0).Draw(t, "attempt"),
			Manual: rapid.Bool().Draw(t, "manual"), Outcome: Failed, Instance: rapid.String().Draw(t, "instance"),
			Backfill: rapid.String().Draw(t, "backfill"), Passed: plan.Passed{First: at("first"), Count: 3},
			Task: rapid.String().Draw(t, "task"),
			Err:  errors.New(rapid.StringN(0, 200, 800).Draw(t, "error")),
		}
		line := want.Line()
		got, err := Parse(line + ` novel="a b" newer=1`)
		if err != nil || !reflect.DeepEqual(got, want) || strings.ContainsAny(line, "\t\n") {
			t.Fatalf("%s\nread as %+v, %v", line, got, err)
		}
	})
}

func TestABadLineIsAnError(t *testing.T) {
	for _, line := range []string{"", "x", `2030-01-02T02:00:00Z 2030-01-02T02:00:00Z 1s 1 2 "open`} {
		if run, err := Parse(line); err == nil {
			t.Errorf("%q read as %+v", line, run)
		}
	}
}
