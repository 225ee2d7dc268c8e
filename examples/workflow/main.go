// Command workflow runs two workflows on a temporary SQLite file: an import of 1,000 chunks, and an order that
// waits for an approval. It follows their output while a worker process runs them, kills that halfway, and
// starts another, which finishes both.
//
// The workflows are in workflows.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

var (
	path       = flag.String("sqlite", "", "use the SQLite file at this `path`, and not a temporary one")
	workerName = flag.String("worker", "", "run as the worker with this `name`")
)

const chunks = 1000

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	if *path == "" {
		dir, err := os.MkdirTemp("", "belfry-workflow-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		*path = filepath.Join(dir, "belfry.db")
	}
	db, err := sqlite.Open(ctx, *path, sqlite.Options{})
	if err != nil {
		return err
	}
	defer db.Close()
	onlyErrors := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	const lease = 3 * time.Second // how long a crash holds up a task; 30 s by default
	s, err := workload.New(workload.Options{Store: db.Tasks(), Lease: lease, Logger: onlyErrors})
	if err != nil {
		return err
	}
	defer s.Close()
	if *workerName != "" {
		return work(ctx, s)
	}
	return submitAndFollow(ctx, s)
}

// work is what each worker of a service would do. This one stops when its input is closed.
func work(ctx context.Context, s *workload.Scheduler) error {
	err := errors.Join(importKind.Handle(s, importFile), chunkKind.Handle(s, importChunk), orderKind.Handle(s, placeOrder), s.Start(ctx))
	if err == nil {
		_, err = io.Copy(io.Discard, os.Stdin)
	}
	return errors.Join(err, s.Drain(ctx))
}

// submitAndFollow needs no Start, since this process runs no tasks.
func submitAndFollow(ctx context.Context, s *workload.Scheduler) error {
	placed, orderErr := orderKind.Submit(ctx, s, order{"bell", 4200}, workload.TaskOptions{})
	imported, importErr := importKind.Submit(ctx, s, chunks, workload.TaskOptions{})
	if err := errors.Join(orderErr, importErr); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	killWorker := startWorker("ash", fail)
	defer func() { killWorker() }()

	for item, err := range progress.Read(ctx, s, placed.ID(), 0) {
		if err != nil {
			return err
		}
		fmt.Println("order ", item.Value)
		break // it now waits, and costs nothing meanwhile
	}
	for item, err := range progress.Read(ctx, s, imported.ID(), 0) {
		if err != nil {
			return err
		}
		fmt.Println("import", item.Value)
		if item.Offset == 3 {
			fmt.Println("ash is killed, and birch starts. What ash was running waits for its lease to run out.")
			killWorker()
			killWorker = startWorker("birch", fail)
		}
	}

	fmt.Println("The order is approved.")
	if err := approval.Send(ctx, s, placed.ID(), true, workload.SignalOptions{}); err != nil {
		return err
	}
	for item, err := range progress.Read(ctx, s, placed.ID(), 1) { // from where it left off
		if err != nil {
			return err
		}
		fmt.Println("order ", item.Value)
	}
	rows, importErr := imported.Await(ctx)
	receipt, orderErr := placed.Await(ctx)
	fmt.Printf("\n%d rows were imported, and the order was %s.\n", rows, receipt)
	return errors.Join(importErr, orderErr)
}

// startWorker starts this program as a worker, and calls fail if that ends before it is killed.
func startWorker(name string, fail func(error)) (kill func()) {
	ctx, cancel := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, os.Args[0], "-worker", name, "-sqlite", *path)
	cmd.Stderr = os.Stderr
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_, err := cmd.StdinPipe() // which closes if this process dies
		err = errors.Join(err, cmd.Run())
		if ctx.Err() == nil {
			fail(fmt.Errorf("worker %s has ended: %w", name, err))
		}
	}()
	return func() {
		cancel()
		<-exited
	}
}
