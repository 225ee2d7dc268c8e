//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// Each workflow is known by its number, which also decides what it does beside the common part.
func sleeps(n int64) bool      { return n%10 == 1 }
func compensates(n int64) bool { return n%10 == 2 } // its second child fails
func books(n int64) bool       { return n%50 == 3 } // a step commits with a row of the ledger
func isCanceled(n int64) bool  { return n%50 == 4 } // its second child waits for ever

// sagaResult is what a workflow was given by its steps, children and signals.
type sagaResult struct {
	Tokens   map[string]uint64 // of the attempt in which each step ran
	Children []string
	Signals  []string
}

type sagaPart struct {
	N      int64
	Second bool
	Parent workload.TaskID
}

var (
	sagaKind   = workload.NewKind[int64, sagaResult]("saga", persistent)
	partKind   = workload.NewKind[sagaPart, string]("part", persistent)
	sagaSignal = workload.NewSignal[string]("word")
	sagaOutput = workload.NewOutput[string]("diary")
)

type sagaConfig struct {
	Store Address
	Skew  time.Duration
	Lease time.Duration
	Slots int
}

// stepRun reports that a step's function was called.
type stepRun struct {
	N     int64
	Step  string
	Token uint64
}

var sagaRole = NewRole("sagas", func(ctx context.Context, c sagaConfig, report func(stepRun)) error {
	client := connectWhenUp(ctx, c.Store)
	if ctx.Err() != nil {
		return nil
	}
	s, err := workload.New(workload.Options{
		Store: client.Tasks, Clock: SkewedClock(c.Skew), Lease: c.Lease, PollInterval: c.Lease / 4,
		MaxConcurrent: c.Slots, Logger: silent, Instance: "worker",
	})
	if err != nil {
		return err
	}
	w := &sagaWorker{s, client, c, report}
	if err := errors.Join(sagaKind.Handle(s, w.saga), partKind.Handle(s, w.part), s.Start(context.Background())); err != nil {
		return err
	}
	<-ctx.Done()
	return s.Stop(context.Background())
})

type sagaWorker struct {
	scheduler *workload.Scheduler
	client    *Client
	config    sagaConfig
	report    func(stepRun)
}

// saga checks none of the errors but the last, since none of its calls may do anything after one.
func (w *sagaWorker) saga(ctx context.Context, t *workload.Task, n int64) (sagaResult, error) {
	result := sagaResult{Tokens: map[string]uint64{}}
	step := func(name string, work func(context.Context) error) (err error) {
		result.Tokens[name], err = workload.Step(ctx, t, name, func(ctx context.Context) (uint64, error) {
			w.report(stepRun{n, name, t.Token()})
			return t.Token(), work(ctx)
		})
		return err
	}
	nothing := func(context.Context) error { return nil }

	_ = sagaOutput.Write(ctx, t, "began")
	_ = step("first", nothing)
	if books(n) {
		_ = step("book", func(ctx context.Context) error { return w.book(ctx, t, n) })
	}
	if sleeps(n) {
		_ = t.Sleep(ctx, "nap", 50*time.Millisecond)
	}
	replies, _ := partKind.FanOut(ctx, t, "parts", []sagaPart{{n, false, t.ID()}, {n, true, t.ID()}}, workload.TaskOptions{})
	for _, reply := range replies {
		result.Children = append(result.Children, reply.Value)
	}
	if len(replies.Failures()) > 0 {
		_ = step("undo", nothing)
	}
	for _, timeout := range []time.Duration{0, 0, -1} {
		if word, ok, _ := sagaSignal.Receive(ctx, t, timeout); ok {
			result.Signals = append(result.Signals, word)
		}
	}
	return result, step("last", func(ctx context.Context) error { return sagaOutput.Write(ctx, t, "ended") })
}

func (w *sagaWorker) book(ctx context.Context, t *workload.Task, n int64) error {
	ctx, cancel := context.WithTimeout(ctx, 3*w.config.Lease)
	defer cancel()
	return w.client.InTx(ctx, fmt.Sprintf("INSERT INTO ledger VALUES (%d, 1)", n), func(tx workload.Tx) error {
		return t.StepTx(ctx, tx, t.Token())
	})
}

func (w *sagaWorker) part(ctx context.Context, t *workload.Task, p sagaPart) (string, error) {
	switch {
	case !p.Second:
		return fmt.Sprint("first of ", p.N), sagaSignal.Send(ctx, w.scheduler, p.Parent, "from a child", workload.SignalOptions{Key: "child"})
	case compensates(p.N):
		return "", belfry.Permanent(errors.New("doomed"))
	case isCanceled(p.N):
		_, _, err := sagaSignal.Receive(ctx, t, 0)
		return "", err
	}
	return fmt.Sprint("second of ", p.N), nil
}
