package workload_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

var programs = flag.Int("workflows", 3, "how many workflows TestWorkflowsSurviveACrashAtEveryWrite generates")

// instruction is one line of a generated workflow.
type instruction struct {
	Op       string
	Name     string
	Children [][]instruction `json:",omitzero"`
}

func generateProgram(rng *rand.Rand, depth int) (program []instruction) {
	ops := []string{"step", "step", "flaky step", "doomed step", "sleep", "write", "write", "timeout"}
	if depth == 0 {
		ops = append(ops, "receive", "receive")
	}
	if depth < 2 {
		ops = append(ops, "call", "fan-out")
	}
	for range []int{8, 2, 1}[depth] {
		in := instruction{Op: ops[rng.IntN(len(ops))], Name: fmt.Sprint("name", rng.IntN(2))}
		for range map[string]int{"call": 1, "fan-out": 2}[in.Op] {
			in.Children = append(in.Children, generateProgram(rng, depth+1))
		}
		program = append(program, in)
	}
	return program
}

// expectation is what a program comes to.
type expectation struct {
	result         string
	output         []string
	tasks, signals int
}

func expect(program []instruction) (e expectation) {
	e.tasks = 1
	for i, in := range program {
		switch in.Op {
		case "step", "flaky step", "doomed step":
			e.result += fmt.Sprint(in.Op, i)
			e.output = append(e.output, fmt.Sprint("inside ", i))
		case "write":
			e.output = append(e.output, fmt.Sprint("outside ", i))
		case "receive":
			e.result += fmt.Sprint("signal", e.signals)
			e.signals++
		case "timeout":
			e.result += "false"
		}
		for _, program := range in.Children {
			child := expect(program)
			e.result, e.tasks = e.result+"("+child.result+")", e.tasks+child.tasks
		}
	}
	return e
}

var (
	interpreter = workload.NewKind[[]instruction, string]("interpreter", TaskOptions{})
	neverSent   = workload.NewSignal[int]("never sent")
)

// crashTrial runs one program on workers of which the first dies at some write.
type crashTrial struct {
	t        *testing.T
	observer *Scheduler // whose link to the store is sound

	mu         sync.Mutex
	failedOnce map[string]bool
}

func (trial *crashTrial) interpret(ctx context.Context, task *Task, program []instruction) (result string, err error) {
	steps := map[string]int{}
	for i, in := range program {
		var part string
		switch in.Op {
		case "sleep":
			err = task.Sleep(ctx, in.Name, time.Minute)
		case "write":
			err = lines.Write(ctx, task, fmt.Sprint("outside ", i))
		case "receive":
			part, _, err = approval.Receive(ctx, task, 0)
		case "timeout":
			var received bool
			_, received, err = neverSent.Receive(ctx, task, time.Minute)
			part = fmt.Sprint(received)
		case "call", "fan-out":
			var replies workload.Gathered[[]instruction, string]
			replies, err = interpreter.ScatterGather(ctx, task, in.Name, in.Children, TaskOptions{})
			for _, reply := range replies {
				part += "(" + reply.Value + ")"
			}
		default:
			part, err = trial.step(ctx, task, i, in, steps[in.Name])
			steps[in.Name]++
		}
		if err != nil {
			return "", err
		}
		result += part
	}
	return result, nil
}

func (trial *crashTrial) step(ctx context.Context, task *Task, i int, in instruction, occurrence int) (string, error) {
	text := fmt.Sprint(in.Op, i)
	result, err := workload.Step(ctx, task, in.Name, func(ctx context.Context) (string, error) {
		if slices.ContainsFunc(must(trial.observer.Steps(bg, task.ID())), func(s workload.StepStatus) bool {
			return s.Type == workload.StepFunc && s.Name == in.Name && s.Occurrence == occurrence
		}) {
			trial.t.Errorf("%s is recorded, and runs again", text)
		}
		if err := lines.Write(ctx, task, fmt.Sprint("inside ", i)); err != nil {
			return "", err
		}
		trial.mu.Lock()
		defer trial.mu.Unlock()
		switch key := string(task.ID()) + text; {
		case in.Op == "doomed step":
			return "", belfry.Permanent(errors.New(text))
		case in.Op == "flaky step" && !trial.failedOnce[key]:
			trial.failedOnce[key] = true
			return "", errBoom
		}
		return text, nil
	})
	if err != nil && err.Error() == text {
		return text, nil
	}
	return result, err
}

// How a link fails at its chosen write.
const (
	diesBefore = "dies before"
	diesAfter  = "dies after"
	losesReply = "loses the reply to"
)

// doomedLink is one worker's way to the store. It counts the writes, and fails at one.
type doomedLink struct {
	workload.Store
	how        string
	writesLeft atomic.Int64
	dead       chan struct{}
}

func writeThrough[T any](l *doomedLink, write func() (T, error)) (none T, err error) {
	left := l.writesLeft.Add(-1)
	if left > 0 || left < 0 && l.how == losesReply {
		return write()
	}
	if left == 0 && l.how != diesBefore {
		_, _ = write()
	}
	if left == 0 && l.how != losesReply {
		close(l.dead)
	}
	return none, errors.New("the link is down")
}

func (l *doomedLink) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	return writeThrough(l, func() ([]bool, error) { return l.Store.Apply(ctx, changes) })
}

func (l *doomedLink) Claim(ctx context.Context, claim driver.Claim) (driver.Claimed, error) {
	return writeThrough(l, func() (driver.Claimed, error) { return l.Store.Claim(ctx, claim) })
}

// startDoomed starts a worker whose link fails at a write, and another when that one has died.
func startDoomed(t *testing.T, store workload.Store, how string, write int, handle func(*Scheduler)) *doomedLink {
	link := &doomedLink{Store: store, how: how, dead: make(chan struct{})}
	link.writesLeft.Store(int64(write))
	first, second := unstarted(t, Options{Store: link, PollInterval: time.Minute}), unstarted(t, Options{Store: store})
	handle(first)
	handle(second)
	ok(t, first.Start(bg))
	go func() {
		select {
		case <-link.dead:
			_ = errors.Join(first.Close(), second.Start(bg)) // which fails only if the test is over
		case <-t.Context().Done():
		}
	}()
	return link
}

// runCrashTrial reports whether the program got as far as the chosen write.
func runCrashTrial(t *testing.T, program []instruction, how string, write int) bool {
	store := workload.NewMemoryStore(nil)
	s := unstarted(t, Options{Store: store})
	trial := &crashTrial{t: t, observer: s, failedOnce: map[string]bool{}}
	task, want := must(interpreter.Submit(bg, s, program, TaskOptions{})), expect(program)
	link := startDoomed(t, store, how, write, func(s *Scheduler) { ok(t, interpreter.Handle(s, trial.interpret)) })

	ctx, cancel := context.WithTimeout(bg, 2*time.Hour)
	defer cancel()
	var live []workload.Item[string]
	var reading sync.WaitGroup
	reading.Go(func() { live, _ = readAll(lines.Read(ctx, s, task.ID(), 0)) })
	for i := range want.signals {
		for range 2 {
			ok(t, approve(s, task.ID(), fmt.Sprint("signal", i), fmt.Sprint(i)))
			time.Sleep(20 * time.Second)
		}
	}
	result, err := task.Await(ctx)
	reading.Wait()
	ok(t, err)
	equal(t, "the result", result, want.result)
	equal(t, "tasks", must(s.Count(bg, workload.Filter{})), want.tasks)

	stored := must(readAll(lines.ReadStored(bg, s, task.ID(), 0)))
	equal(t, "what was read live is what is stored", slices.Equal(live, stored), true)
	var distinct []string
	for _, item := range stored {
		if !slices.Contains(distinct, item.Value) {
			distinct = append(distinct, item.Value)
		}
	}
	equal(t, "the output, without repeats", strings.Join(distinct, ","), strings.Join(want.output, ","))
	return link.writesLeft.Load() <= 0
}

func TestWorkflowsSurviveACrashAtEveryWrite(t *testing.T) {
	trials := 0
	for seed := range uint64(*programs) {
		program := generateProgram(rand.New(rand.NewPCG(seed, 0)), 0)
		for _, how := range []string{diesBefore, diesAfter, losesReply} {
			for write, reached := 1, true; reached; write++ {
				synctest.Test(t, func(t *testing.T) {
					defer func() {
						if t.Failed() {
							t.Logf("seed %d: the worker %s write %d of %+v", seed, how, write, program)
						}
					}()
					reached = runCrashTrial(t, program, how, write)
				})
				trials++
			}
		}
	}
	t.Logf("%d workflows, in %d trials", *programs, trials)
}

func TestChildrenOfADeadWorkersParentAreCancelled(t *testing.T) {
	sawChildren := false
	for write := 1; write <= 6; write++ {
		synctest.Test(t, func(t *testing.T) {
			store, parent := workload.NewMemoryStore(nil), workload.NewKind[int, string]("parent", TaskOptions{})
			s := unstarted(t, Options{Store: store})
			task := must(parent.Submit(bg, s, 0, TaskOptions{}))
			startDoomed(t, store, diesAfter, write, func(s *Scheduler) {
				ok(t, parent.Handle(s, func(ctx context.Context, task *Task, _ int) (string, error) { return gatherChores(1, 2)(ctx, task) }))
			})
			children := childStates(s, task.ID())
			sawChildren = sawChildren || children != "" && must(s.Status(bg, task.ID())).State == workload.Running
			ok(t, task.Cancel(bg))
			time.Sleep(time.Hour)
			inState(t, s, task.ID(), workload.Canceled)
			equal(t, "the children", childStates(s, task.ID()), strings.ReplaceAll(children, "queued", "canceled"))
		})
	}
	equal(t, "a worker died between starting children and suspending", sawChildren, true)
}

func TestLostLeasesCountOnlySinceTheLastStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, kind := workload.NewMemoryStore(nil), workload.NewKind[int, int]("fragile", attemptsOf(2))
		s := unstarted(t, Options{Store: store})
		task := must(kind.Submit(bg, s, 0, TaskOptions{}))
		workers := 0
		for ; !must(s.Status(bg, task.ID())).State.Terminal(); workers++ {
			link := &flaky{Store: store}
			worker := started(t, Options{Store: link})
			ok(t, kind.Handle(worker, func(ctx context.Context, task *Task, _ int) (int, error) {
				for range min(task.Attempt(), 5) { // one more each time, up to five
					ok(t, workflowCalls["Step"](ctx, task))
				}
				link.down.Store(true)
				return 0, nil
			}))
			time.Sleep(time.Second)
			ok(t, worker.Close())
			time.Sleep(time.Minute)
		}
		is(t, errOf(task.Await(bg)), workload.ErrLost)
		equal(t, "workers", workers, 6)
	})
}
