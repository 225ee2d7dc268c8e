package workload_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

type (
	fanOut  = workload.FanOutRequest[string]
	scatter = workload.ScatterGatherRequest[string]
)

// target behaves as its name says. A number is so many seconds of work that ignores ctx.
func target(ctx context.Context, name string) (string, error) {
	switch name {
	case "fail":
		time.Sleep(time.Second)
		return "", errBoom
	case "hang":
		<-ctx.Done()
		return "", errors.New("gave up")
	case "panic":
		panic("bang")
	case "exit":
		runtime.Goexit()
	}
	time.Sleep(time.Duration(must(strconv.Atoi(name))) * time.Second)
	return "ok" + name, nil
}

func summary(g workload.Gathered[string, string]) string {
	var words []string
	for _, r := range g {
		word := r.Value
		for name, err := range map[string]error{"timeout": context.DeadlineExceeded, "canceled": context.Canceled, "skipped": workload.ErrNotAttempted, "boom": errBoom} {
			if errors.Is(r.Err, err) {
				word = name
			}
		}
		if word == "" && strings.Contains(r.Err.Error(), "fanout_test.go") {
			word = "stack"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestFanOut(t *testing.T) {
	for _, c := range []struct {
		request fanOut
		slots   int
		want    string
		took    time.Duration
	}{
		{fanOut{}, 0, "", 0},
		{fanOut{Candidates: []string{"2", "fail", "1", "panic", "exit"}}, 0, "ok2 boom ok1 stack stack", 2},
		{fanOut{Candidates: []string{"exit", "panic", "0"}}, 1, "stack stack ok0", 0},
		{fanOut{Candidates: []string{"1", "1", "1"}, MaxCandidates: 2}, 0, "ok1 ok1 skipped", 1},
		{fanOut{Candidates: []string{"1", "hang", "9"}}, 0, "ok1 timeout timeout", 5},
		{fanOut{Candidates: []string{"9"}, Deadline: -1}, 0, "ok9", 9},
		{fanOut{Candidates: []string{"1", "hang", "9"}, PerTargetTimeout: 2 * time.Second}, 0, "ok1 timeout timeout", 2},
		{fanOut{Candidates: []string{"2", "2", "2", "2"}, PerTargetTimeout: 3 * time.Second}, 1, "ok2 ok2 timeout skipped", 5},
		{fanOut{Candidates: slices.Repeat([]string{"1"}, 1000)}, 500, strings.Repeat("ok1 ", 999) + "ok1", 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, start := started(t, Options{MaxConcurrent: 1, MaxTasks: 1, MaxFanOut: c.slots}), time.Now()
			async(s, TaskOptions{Deadline: -1}, untilDone) // the scheduler is full
			got := must(workload.FanOut(bg, s, c.request, target))
			equal(t, "took", time.Since(start), c.took*time.Second)
			time.Sleep(time.Minute) // late replies change nothing
			equal(t, "replies", summary(got), c.want)
			equal(t, "successes", len(got.Successes()), strings.Count(c.want, "ok"))
			equal(t, "failures", len(got.Failures()), len(got)-len(got.Successes()))
			for i, r := range got {
				equal(t, "candidate", r.Candidate, c.request.Candidates[i])
			}
		})
	}
}

func TestScatterGather(t *testing.T) {
	for _, c := range []struct {
		request scatter
		want    string
		partial error
		took    time.Duration
	}{
		{scatter{Candidates: []string{"1", "2", "fail"}, MaxCandidates: 2}, "ok1 ok2 skipped", nil, 2},
		{scatter{Candidates: []string{"0", "fail", "hang", "9"}}, "ok0 boom canceled canceled", errBoom, 1},
		{scatter{Candidates: []string{"0", "9"}}, "ok0 timeout", context.DeadlineExceeded, 5},
		{scatter{Candidates: []string{"2", "fail", "hang"}, AllowPartial: true, Deadline: 3 * time.Second}, "ok2 boom timeout", nil, 3},
		{scatter{Candidates: []string{"hang", "fail"}, AllowPartial: true}, "timeout boom", errBoom, 5},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, start := unstarted(t, Options{}), time.Now()
			got, err := workload.ScatterGather(bg, s, c.request, target)
			equal(t, "took", time.Since(start), c.took*time.Second)
			equal(t, "replies", summary(got), c.want)
			if c.partial == nil {
				ok(t, err)
			} else {
				is(t, err, workload.ErrPartial)
				is(t, err, c.partial)
			}
		})
	}
}

func TestTargetThatIgnoresItsContextKeepsItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{MaxFanOut: 1})
		var got []string
		for _, name := range []string{"12", "0", "0"} {
			got = append(got, summary(must(workload.FanOut(bg, s, fanOut{Candidates: []string{name}}, target))))
		}
		equal(t, "replies", fmt.Sprint(got), "[timeout skipped ok0]")
	})
}

func TestFanOutCutShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, request := started(t, Options{}), fanOut{Candidates: []string{"0", "hang"}}
		ctx, cancel := context.WithCancel(bg)
		time.AfterFunc(time.Second, cancel)
		got, err := workload.FanOut(ctx, s, request, target)
		is(t, err, context.Canceled)
		equal(t, "replies", summary(got), "ok0 canceled")
		is(t, errOf(workload.FanOut(bg, s, fanOut{MaxCandidates: -1}, target)), nil, "MaxCandidates")

		draining := async(s, TaskOptions{}, func(ctx context.Context, _ *Task) (int, error) {
			_ = s.Drain(ctx)
			return 0, errOf(workload.ScatterGather(ctx, s, scatter{Candidates: []string{"1"}}, target))
		})
		ok(t, errOf(draining.Await(bg)))

		s = started(t, Options{})
		time.AfterFunc(time.Second, func() { _ = s.Stop(bg) })
		for range 2 {
			is(t, errOf(workload.FanOut(bg, s, request, target)), belfry.ErrStopped)
		}
	})
}

func TestTargetsThatFanOutDoNotStarveTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, request := started(t, Options{MaxFanOut: 2}), fanOut{Candidates: []string{"1", "1"}}
		got := must(workload.FanOut(bg, s, request, func(ctx context.Context, _ string) (string, error) {
			time.Sleep(time.Second)
			inner, err := workload.FanOut(ctx, s, request, target)
			return summary(inner), err
		}))
		equal(t, "replies", fmt.Sprint(got), "[{1 ok1 ok1 <nil>} {1 ok1 ok1 <nil>}]")
	})
}
