package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/belfry-go/belfry/workload"
)

const pages = 12

func supervise(ctx context.Context) error {
	if *postgresURL != "" && *sqlitePath != "" {
		return errors.New("give -postgres or -sqlite, not both")
	}
	if *postgresURL == "" && *sqlitePath == "" {
		dir, err := os.MkdirTemp("", "belfry-durable-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		*sqlitePath = filepath.Join(dir, "belfry.db")
	}
	return withScheduler(ctx, func(s *workload.Scheduler) error { return submitAndWatch(ctx, s) })
}

// submitAndWatch needs no Start, since this process runs no tasks.
func submitAndWatch(ctx context.Context, s *workload.Scheduler) error {
	task, err := exportKind.Submit(ctx, s, pages, workload.TaskOptions{})
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	first, err := startWorker("ash", fail)
	if err != nil {
		return err
	}
	defer first.stop()

	var second *worker
	for status, err := range s.Watch(ctx, task.ID()) {
		if err != nil {
			return err
		}
		bar := strings.Repeat("#", int(status.Progress*pages+0.5))
		fmt.Printf("[%-*s] %-9v attempt %d  %-5s  %s\n", pages, bar, status.State, status.Attempt, status.Owner, status.Message)
		if second == nil && status.Progress >= 1.0/3 {
			fmt.Println("ash is killed, and birch starts. The task waits for the lease to run out.")
			if err := first.kill(); err != nil {
				return err
			}
			second, err = startWorker("birch", fail)
			if err != nil {
				return err
			}
			defer second.stop()
		}
	}

	done, err := task.Await(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("\n%d pages: ash saved %d, and birch resumed from there and did %d.\n", done.Pages, done.By["ash"], done.By["birch"])
	return nil
}

// worker is a child process. It stops when its input is closed, or this process dies.
type worker struct {
	process *os.Process
	input   io.Closer
	exited  chan struct{}
	killed  atomic.Bool
}

func startWorker(name string, fail func(error)) (*worker, error) {
	cmd := exec.Command(os.Args[0], "-worker", name, "-sqlite", *sqlitePath, "-postgres", *postgresURL)
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		return nil, err
	}
	w := &worker{process: cmd.Process, input: input, exited: make(chan struct{})}
	go func() {
		defer close(w.exited)
		if err := cmd.Wait(); err != nil && !w.killed.Load() {
			fail(fmt.Errorf("worker %s: %w", name, err))
		}
	}()
	return w, nil
}

func (w *worker) kill() error {
	w.killed.Store(true)
	return w.process.Kill()
}

func (w *worker) stop() {
	w.input.Close()
	<-w.exited
}
