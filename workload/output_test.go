package workload_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

var lines = workload.NewOutput[string]("lines")

// readAll returns the items of a sequence, and the error that ends it.
func readAll[T any](sequence iter.Seq2[workload.Item[T], error]) (items []workload.Item[T], last error) {
	for item, err := range sequence {
		if last != nil {
			panic("a sequence went on after its error")
		}
		if last = err; err == nil {
			items = append(items, item)
		}
	}
	return items, last
}

// storedLines returns each item with the attempt that wrote it.
func storedLines(t testing.TB, s *Scheduler, id workload.TaskID) string {
	t.Helper()
	var texts []string
	for i, item := range must(readAll(lines.ReadStored(bg, s, id, 0))) {
		equal(t, "an offset", item.Offset, int64(i))
		texts = append(texts, fmt.Sprint(item.Value, item.Attempt))
	}
	return strings.Join(texts, " ")
}

func TestOutputIsReadLiveAndEndsWithTheTasksError(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := started(t, o)
		reader := s
		if o.Store != nil {
			reader = unstarted(t, o)
		}
		began := time.Now()
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			for _, line := range []string{"a", "b\nb", "c"} {
				time.Sleep(time.Minute)
				ok(t, lines.Write(ctx, task, line))
			}
			return "", belfry.Permanent(errBoom)
		})
		var got []string
		for item, err := range lines.Read(bg, reader, f.ID(), 1) {
			got = append(got, fmt.Sprint(time.Since(began), item, errors.Is(err, errBoom)))
		}
		equal(t, "what was read", fmt.Sprintf("%q", got), `["2m0s {1 1 b\nb} false" "3m0s {2 1 c} false" "3m0s {0 0 } true"]`)
	})
}

func TestOutputIsReadFromAnyOffset(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		const n = 3000
		padding := strings.Repeat("x", 1000)
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			for i := range n {
				ok(t, lines.Write(ctx, task, fmt.Sprint(i, padding)))
			}
			return "", nil
		})
		for _, from := range []int64{0, 1234, n - 1, n, n + 5} {
			items := must(readAll(lines.Read(bg, s, f.ID(), from)))
			equal(t, "items", int64(len(items)), max(n-from, 0))
			for i, item := range items {
				equal(t, "an item", item, workload.Item[string]{Offset: from + int64(i), Attempt: 1, Value: fmt.Sprint(from+int64(i), padding)})
			}
		}
		for range lines.Read(bg, s, f.ID(), 0) {
			break
		}
		is(t, errOf(readAll(lines.Read(bg, s, f.ID(), -1))), nil, "negative")
		is(t, errOf(readAll(lines.Read(bg, s, "none", 0))), workload.ErrNotFound)
		is(t, errOf(readAll(workload.NewOutput[int]("lines").Read(bg, s, f.ID(), 2))), nil, `item 2 of output "lines"`)
	})
}

func TestReadEndsWithItsContextOrWithADeletedTask(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			return "", errors.Join(lines.Write(ctx, task, "a"), task.Sleep(ctx, "rest", time.Hour))
		})
		ctx, cancel := context.WithTimeout(bg, time.Minute)
		defer cancel()
		is(t, errOf(readAll(lines.Read(ctx, s, f.ID(), 0))), context.DeadlineExceeded)
		f.wantResult(t, "")
		var last error
		for _, last = range lines.Read(bg, s, f.ID(), 0) {
			must(s.DeleteAll(bg, workload.Filter{States: []workload.State{workload.Completed}}))
		}
		is(t, last, workload.ErrNotFound)
	})
}

func TestReplaySkipsWritesUpToTheLastRecord(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		other := workload.NewOutput[int]("other")
		f := startFlow(t, s, TaskOptions{}, func(outer context.Context, task *Task) (string, error) {
			ok(t, errors.Join(lines.Write(outer, task, "start"), other.Write(outer, task, 1)))
			if err := task.Sleep(outer, "rest", time.Hour); err != nil {
				return "", err
			}
			ok(t, lines.Write(outer, task, "woke"))
			_, err := workload.Step(outer, task, "work", func(ctx context.Context) (int, error) {
				ok(t, errors.Join(lines.Write(ctx, task, "in"), lines.Write(outer, task, "slip")))
				if task.Attempt() == 1 {
					return 0, errBoom
				}
				return 0, nil
			})
			if err != nil {
				return "", err
			}
			ok(t, lines.Write(outer, task, "end"))
			if task.Attempt() == 2 {
				return "", errBoom
			}
			return "", nil
		})
		f.wantResult(t, "")
		equal(t, "the output", storedLines(t, s, f.ID()), "start1 woke1 in1 slip1 woke2 in2 slip2 end2 end3")
		equal(t, "the outputs", fmt.Sprint(must(s.Outputs(bg, f.ID())), must(lines.Len(bg, s, f.ID()))), "[lines other] 9")
		equal(t, "the other output", len(must(readAll(other.Read(bg, s, f.ID(), 0)))), 1)
	})
}

func TestWritesBesideAWaitThatGoesOnAreNotRepeated(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			if task.Token() > 1 { // as another goroutine or a newer release might
				ok(t, lines.Write(ctx, task, "new"))
			}
			return receiveAll(0, 0)(ctx, task)
		})
		wantSuspended(t, s, f.ID())
		ok(t, approve(s, f.ID(), "a", "key"))
		wantSuspended(t, s, f.ID())
		ok(t, approve(s, f.ID(), "b", ""))
		f.wantResult(t, "ab")
		equal(t, "the output", storedLines(t, s, f.ID()), "new1")
	})
}

func TestOutputIsStoredBeforeWhatFollows(t *testing.T) {
	onSlowStore(t, func(t *testing.T, s *Scheduler) {
		for name, follow := range map[string]func(context.Context, *Task) error{
			"step":       workflowCalls["Step"],
			"checkpoint": func(ctx context.Context, task *Task) error { return task.Checkpoint(ctx, 1) },
			"suspension": workflowCalls["Receive"],
			"panic":      func(context.Context, *Task) error { panic("oops") },
		} {
			f := startFlow(t, s, attemptsOf(1), func(ctx context.Context, task *Task) (string, error) {
				for _, line := range []string{"a", "b", "c"} {
					ok(t, lines.Write(ctx, task, line))
					time.Sleep(time.Millisecond)
				}
				equal(t, "Write waits for the store, and", storedLines(t, s, task.ID()), "")
				if err := follow(ctx, task); err != nil {
					return "", err
				}
				return storedLines(t, s, task.ID()), nil
			})
			for status := range s.Watch(bg, f.ID()) {
				if status.Reason == workload.Suspended {
					break
				}
			}
			equal(t, "after a "+name, storedLines(t, s, f.ID()), "a1 b1 c1")
			if name == "step" || name == "checkpoint" {
				f.wantResult(t, "a1 b1 c1")
			}
		}
	})
}

func TestWriteBlocksWhenTooFarAhead(t *testing.T) {
	onSlowStore(t, func(t *testing.T, s *Scheduler) {
		startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			for range 20 {
				ok(t, lines.Write(ctx, task, strings.Repeat("x", 300_000)))
			}
			is(t, lines.Write(ctx, task, strings.Repeat("x", 1<<20)), workload.ErrTooLarge, "MaxStreamItem")
			return fmt.Sprint(len(must(readAll(lines.ReadStored(ctx, s, task.ID(), 0)))) >= 12), nil
		}).wantResult(t, "true")
	})
}

func TestLoggerWritesToBothLogsOnce(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		var log logs
		o.Logger = log.logger()
		s := started(t, o)
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			task.Logger().With("order", 7).WithGroup("card").Info("charging", "last", "42")
			task.Logger().Debug("not kept")
			must(workload.Step(ctx, task, "charge", func(context.Context) (int, error) { task.Logger().Warn("declined once"); return 0, nil }))
			err := task.Sleep(ctx, "rest", time.Hour)
			if err == nil {
				task.Logger().Info("woke")
			}
			return "", err
		})
		var got []string
		for _, item := range must(readAll(workload.TaskLog().Read(bg, s, f.ID(), 0))) {
			got = append(got, fmt.Sprintf("%v %s %s", item.Value.Level, item.Value.Message, item.Value.Attrs))
		}
		equal(t, "the task's log", strings.Join(got, "|"), `INFO charging {"order":7,"card":{"last":"42"}}|WARN declined once |INFO woke `)
		equal(t, "lines in the scheduler's log", strings.Count(log.String(), "task="+string(f.ID())), 3)
		equal(t, "an output of the same name", len(must(readAll(workload.NewOutput[any]("log").Read(bg, s, f.ID(), 0)))), 0)
	})
}

func TestFullLogFailsNoTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{})
		f := startFlow(t, s, TaskOptions{}, func(_ context.Context, task *Task) (string, error) {
			task.Logger().Info(strings.Repeat("long ", 20_000))
			for range 300 {
				task.Logger().Info("line", "data", strings.Repeat("x", 60_000))
			}
			return "done", nil
		})
		f.wantResult(t, "done")
		first := must(readAll(workload.TaskLog().Read(bg, s, f.ID(), 0)))
		equal(t, "a long line is cut", strings.Contains(first[0].Value.Message, "cut from a line"), true)
		equal(t, "the last line", first[len(first)-1].Value.Message, "the task's log is full, and keeps no later lines")
		equal(t, "lines are dropped", len(first) < 300, true)
	})
}

func TestWriteEndsWithItsContext(t *testing.T) {
	onSlowStore(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (_ string, err error) {
			brief, cancel := context.WithTimeout(ctx, time.Millisecond)
			defer cancel()
			began := time.Now()
			for err == nil {
				err = workload.NewOutput[[]byte]("large").Write(brief, task, make([]byte, 500_000))
			}
			equal(t, "a write blocked for", time.Since(began), time.Millisecond)
			<-ctx.Done()
			return "", errors.Join(lines.Write(ctx, task, "refused"), lines.Write(context.WithoutCancel(ctx), task, "last"))
		})
		time.Sleep(time.Minute)
		ok(t, f.Cancel(bg))
		is(t, errOf(f.Await(bg)), workload.ErrCanceled)
		equal(t, "the output", storedLines(t, s, f.ID()), "last1")
	})
}

func TestItemsCarryANewAttemptAfterARetry(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, attemptsOf(2), func(ctx context.Context, task *Task) (string, error) {
			return "", errors.Join(lines.Write(ctx, task, "a"), errBoom)
		})
		for range 2 {
			is(t, errOf(f.Await(bg)), errBoom)
			ok(t, s.Retry(bg, f.ID()))
		}
		is(t, errOf(f.Await(bg)), errBoom)
		equal(t, "the output", storedLines(t, s, f.ID()), "a1 a2 a3 a4 a5 a6")
	})
}

func TestRepeatsAfterASnoozeCarryAHigherAttempt(t *testing.T) {
	for name, c := range map[string]struct {
		calls []string // what each call of the handler does; any other word is an item to write
		want  string
	}{
		"twice":                       {[]string{"a snooze", "a snooze", "a"}, "a1 a2 a3"},
		"and a failure":               {[]string{"a snooze", "a fail", "a snooze", "a"}, "a1 a2 a3 a4"},
		"but not after a wait":        {[]string{"a snooze", "a sleep", "a sleep b sleep", "a sleep b sleep z"}, "a1 a2 b2 z2"},
		"with a wait before a repeat": {[]string{"a sleep", "a sleep b snooze", "a sleep sleep", "a sleep sleep b z"}, "a1 b1 b2 z2"},
	} {
		t.Run(name, func(t *testing.T) {
			onStarted(t, func(t *testing.T, s *Scheduler) {
				f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (_ string, err error) {
					for word := range strings.FieldsSeq(c.calls[task.Token()-1]) {
						switch word {
						case "snooze":
							err = workload.Snooze(time.Minute)
						case "fail":
							err = errBoom
						case "sleep":
							err = task.Sleep(ctx, "rest", time.Hour)
						default:
							err = lines.Write(ctx, task, word)
						}
						if err != nil {
							break
						}
					}
					return "", err
				})
				f.wantResult(t, "")
				equal(t, "the output", storedLines(t, s, f.ID()), c.want)
			})
		})
	}
}

func TestRepeatsAfterAStopCarryAHigherAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, kind := Options{Store: workload.NewMemoryStore(nil)}, workload.NewKind[int, int]("answer", attemptsOf(1))
		reader := unstarted(t, o)
		id := must(kind.Submit(bg, reader, 0, TaskOptions{})).ID()
		for range 3 {
			worker := started(t, o)
			ok(t, kind.Handle(worker, func(ctx context.Context, task *Task, _ int) (int, error) {
				return workload.Step(ctx, task, "generate", func(ctx context.Context) (int, error) {
					ok(t, lines.Write(ctx, task, "a"))
					return untilDone(ctx, task)
				})
			}))
			time.Sleep(time.Second)
			ok(t, worker.Stop(bg))
		}
		equal(t, "the output", storedLines(t, reader, id), "a1 a2 a3")
	})
}

func TestStepBesideASuspensionRaisesTheAttemptOnlyIfItRunsAgain(t *testing.T) {
	for isCutShort, want := range map[bool]string{true: "a1 a2 z2", false: "a1 z1"} {
		onStarted(t, func(t *testing.T, s *Scheduler) {
			f := startFlow(t, s, TaskOptions{}, func(outer context.Context, task *Task) (string, error) {
				var group errgroup.Group
				group.Go(func() error {
					return errOf(workload.Step(outer, task, "slow", func(ctx context.Context) (int, error) {
						ok(t, lines.Write(ctx, task, "a"))
						time.Sleep(time.Minute)
						if isCutShort {
							return 0, outer.Err()
						}
						return 0, nil
					}))
				})
				time.Sleep(time.Second)
				if err := errors.Join(task.Sleep(outer, "rest", time.Hour), group.Wait()); err != nil {
					return "", err
				}
				return "", lines.Write(outer, task, "z")
			})
			f.wantResult(t, "")
			equal(t, "the output", storedLines(t, s, f.ID()), want)
		})
	}
}

func TestOutputsOfEarlierAttemptsCountTowardsTheLimit(t *testing.T) {
	onStarted(t, func(t *testing.T, s *Scheduler) {
		f := startFlow(t, s, TaskOptions{}, func(ctx context.Context, task *Task) (string, error) {
			for i := range 60 {
				if err := workload.NewOutput[int](fmt.Sprint(task.Attempt(), "/", i)).Write(ctx, task, i); err != nil {
					return "", err
				}
			}
			return "", errBoom
		})
		is(t, errOf(f.Await(bg)), workload.ErrTooLarge, `"2/40"`, "the 100 that")
	})
}
