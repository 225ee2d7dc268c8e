package belfrytest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/workload"
)

// exampleT stands in for a test's *testing.T, which an example does not get.
type exampleT struct {
	testing.TB
	cleanups []func()
}

func (t *exampleT) Helper()                  {}
func (t *exampleT) Context() context.Context { return context.Background() }
func (t *exampleT) Output() io.Writer        { return io.Discard }
func (t *exampleT) Fatal(args ...any)        { panic(fmt.Sprint(args...)) }
func (t *exampleT) Cleanup(f func())         { t.cleanups = append(t.cleanups, f) }

func (t *exampleT) end() {
	for _, cleanup := range t.cleanups {
		defer cleanup()
	}
}

// A handler is given its second attempt, with the checkpoint that the first would have left.
func ExampleRunHandler() {
	t := new(exampleT)
	defer t.end()

	export := workload.NewKind[[]string, int]("export", workload.TaskOptions{})
	handler := func(ctx context.Context, task *workload.Task, rows []string) (int, error) {
		var done int
		if _, err := task.LastCheckpoint(&done); err != nil {
			return 0, err
		}
		for ; done < len(rows); done++ {
			if rows[done] == "" {
				return 0, errors.New("an empty row")
			}
			fmt.Println("exporting", rows[done])
			if err := task.Checkpoint(ctx, done+1); err != nil {
				return 0, err
			}
		}
		return done, nil
	}

	tasks := belfrytest.NewTasks(t, workload.Options{})
	handled := belfrytest.RunHandler(tasks, export, handler, []string{"a", "b", ""}, belfrytest.Attempt{Number: 2, Checkpoint: 1})

	var done int
	if _, err := handled.LastCheckpoint(&done); err != nil {
		t.Fatal(err)
	}
	fmt.Printf("%v after %d rows, so the task is %v\n", handled.Err, done, handled.Status.State)
	// Output:
	// exporting b
	// an empty row after 2 rows, so the task is queued
}

// Code that submits in a transaction is tested without a database.
func ExampleSubmitted() {
	t := new(exampleT)
	defer t.end()

	welcome := workload.NewKind[string, struct{}]("welcome", workload.TaskOptions{Queue: "mail"})
	tasks := belfrytest.NewTasks(t, workload.Options{})
	tx := tasks.Begin()
	if _, err := welcome.Submit(t.Context(), tasks.Scheduler, "ann", workload.TaskOptions{Tx: tx, Priority: 5}); err != nil {
		t.Fatal(err)
	}
	fmt.Println(len(belfrytest.Submitted(tasks, welcome)), "before the commit")

	if err := tx.Commit(); err != nil {
		t.Fatal(err)
	}
	for _, task := range belfrytest.Submitted(tasks, welcome) {
		fmt.Println(task.Args, task.Options.Queue, task.Options.Priority)
	}
	// Output:
	// 0 before the commit
	// ann mail 5
}
