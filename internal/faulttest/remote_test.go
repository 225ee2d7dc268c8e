//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// A parent awaits its children in turn, and reports its progress. Nobody handles the children, so it
// moves on only when the test completes one.
var (
	parentKind = workload.NewKind[[]workload.TaskID, int]("parent", workload.TaskOptions{})
	childKind  = workload.NewKind[int, int]("child", workload.TaskOptions{})
)

type parentConfig struct {
	Store Address
	Poll  time.Duration
}

// parentRole reports each start, and why each wait failed.
var parentRole = NewRole("parent", func(ctx context.Context, c parentConfig, report func(string)) error {
	client, err := c.Store.Connect(ctx)
	if err != nil {
		return err
	}
	// No renewal comes due, which would see a cancellation too.
	s, err := workload.New(workload.Options{Store: client.Tasks, PollInterval: c.Poll, Lease: time.Hour, Instance: "elsewhere", Logger: silent})
	if err != nil {
		return err
	}
	err = parentKind.Handle(s, func(ctx context.Context, t *workload.Task, children []workload.TaskID) (sum int, _ error) {
		report("started")
		for i, id := range children {
			if err := t.ReportProgress(ctx, float64(i)/float64(len(children)), fmt.Sprint("child ", i)); err != nil {
				return 0, err
			}
			n, err := childKind.Result(s, id).Await(ctx)
			if err != nil {
				report(fmt.Sprint(context.Cause(ctx)))
				return 0, belfry.Permanent(err)
			}
			sum += n
		}
		return sum, nil
	})
	if err != nil {
		return err
	}
	return s.Run(ctx)
})

// anotherProcess steers tasks from a scheduler that handles nothing and has not started.
func anotherProcess(t *testing.T, store *Store, poll time.Duration) {
	ctx := patient(t)
	s := newTasks(t, workload.Options{Store: connect(t, store.Address).Tasks, PollInterval: poll})
	submit := func(n int) (*workload.AsyncResult[int], []workload.TaskID) {
		children, err := childKind.SubmitMany(ctx, s, make([]int, n), workload.TaskOptions{})
		check(t, err)
		parent, err := parentKind.Submit(ctx, s, children, workload.TaskOptions{})
		check(t, err)
		return parent, children
	}
	neverStarts, _ := submit(1)
	check(t, neverStarts.Cancel(ctx))
	var reports []string
	worker := parentRole.Start(t, parentConfig{store.Address, poll}, func(r string) { reports = append(reports, r) })

	parent, children := submit(2)
	var seen []string
	for status, err := range s.Watch(ctx, parent.ID()) {
		check(t, err)
		if status.Message == "" {
			continue
		}
		if i := len(seen); status.State == workload.Running {
			lease, err := s.AcquireLease(ctx, children[i], "test", 0)
			check(t, err)
			check(t, s.Complete(ctx, lease, 20+i))
		}
		seen = append(seen, fmt.Sprintf("%v %v %s %s", status.State, status.Progress, status.Message, status.Owner))
	}
	if want := []string{"running 0 child 0 elsewhere", "running 0.5 child 1 elsewhere", "completed 1 child 1 elsewhere"}; !slices.Equal(seen, want) {
		t.Errorf("Watch showed %q, want %q", seen, want)
	}
	if sum, err := parent.Await(ctx); sum != 41 || err != nil {
		t.Errorf("Await gave %d and %v, want 41", sum, err)
	}

	parent, _ = submit(1)
	for status, err := range s.Watch(ctx, parent.ID()) {
		if check(t, err); status.Message != "" {
			break
		}
	}
	check(t, parent.Cancel(ctx))
	for _, canceled := range []*workload.AsyncResult[int]{parent, neverStarts} {
		if _, err := canceled.Await(ctx); !errors.Is(err, workload.ErrCanceled) {
			t.Errorf("Await of a cancelled task gave %v", err)
		}
	}
	worker.Stop()
	if want := []string{"started", "started", workload.ErrCanceled.Error()}; !slices.Equal(reports, want) {
		t.Errorf("the worker reported %q, want %q", reports, want)
	}
}

type feederConfig struct {
	Store  Address
	Name   string
	HangAt string // "before" or "after" the submission, or neither
}

var feederKind = workload.NewKind[occurrence, struct{}]("feeder", workload.TaskOptions{})

// feederRole hosts a schedule that feeds tasks, and reports each run when it ends or hangs.
var feederRole = NewRole("feeder", func(ctx context.Context, c feederConfig, report func(sighting)) error {
	client, err := c.Store.Connect(ctx)
	if err != nil {
		return err
	}
	tasks := must(workload.New(workload.Options{Store: client.Tasks}))
	submit := feederKind.Job(tasks, func(run belfry.ScheduledRun) occurrence { return occurrence{run.Name, run.DueAt.UnixNano()} })
	job := func(ctx context.Context, run belfry.ScheduledRun) (err error) {
		if c.HangAt != "before" {
			err = submit(ctx, run)
		}
		if err != nil {
			return err
		}
		if report(sight("end", run)); c.HangAt != "" {
			select {}
		}
		return nil
	}
	return must(belfry.New(belfry.Options{Guard: client.Guard, Logger: silent}, belfry.ScheduleDefinition{
		Name: c.Name, Trigger: belfry.FixedRate(20 * time.Millisecond), Job: job, Exclusive: true, Recover: true, Lease: scheduleLease,
	})).Run(ctx)
})

// jobCutShort kills one process before its job has submitted the task, and the next one after.
func jobCutShort(t *testing.T, store *Store) {
	const name = "feed"
	ctx := patient(t)
	reports := make(chan sighting, 10_000)
	var runs []sighting
	next := func() sighting {
		select {
		case run := <-reports:
			runs = append(runs, run)
		case <-ctx.Done():
			t.Fatalf("no run follows %+v", runs)
		}
		return runs[len(runs)-1]
	}
	start := func(hangAt string) *Process {
		return feederRole.Start(t, feederConfig{store.Address, name, hangAt}, func(s sighting) { reports <- s })
	}
	for _, hangAt := range []string{"before", "after"} {
		feeder := start(hangAt)
		next()
		feeder.Kill()
	}
	feeder := start("")
	for next().Due == runs[0].Due {
	}
	feeder.Stop()
	for len(reports) > 0 {
		next()
	}
	if runs[1].Due != runs[0].Due || runs[2].Due != runs[0].Due {
		t.Errorf("the first occurrence was not recovered twice: %+v", runs)
	}

	var want, got []string
	for _, run := range runs {
		want = append(want, fmt.Sprintf(`{"Name":%q,"Due":%d}`, name, run.Due))
	}
	s := newTasks(t, workload.Options{Store: connect(t, store.Address).Tasks})
	page, err := s.List(ctx, workload.Filter{Kind: feederKind.Name(), Limit: 1000})
	check(t, err)
	for _, task := range slices.Backward(page.Tasks) {
		contents, err := s.Contents(ctx, task.ID)
		check(t, err)
		got = append(got, string(contents.Payload))
	}
	if want = slices.Compact(want); !slices.Equal(got, want) {
		t.Errorf("the tasks are %s, want %s", got, want)
	}
}
