// Command webhooks delivers events to three customers from two worker processes: each customer's in
// order, two at a time in all, and at most twenty a second. One customer answers 429 once, which slows
// that customer alone.
//
// It needs no server. The queue is a temporary SQLite file, and this process plays the customers.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

var (
	workerName = flag.String("worker", "", "run as the worker with this `name`")
	dbPath     = flag.String("db", "", "the worker's SQLite `file`")
)

var limits = workload.Limits{
	Ordered:     true,
	Concurrency: 2,
	Rate:        workload.Rate{Starts: 20, Per: time.Second},
}

var customers = []string{"acme", "globex", "initech"}

const eventsEach = 6

func main() {
	flag.Parse()
	run := publish
	if *workerName != "" {
		run = work
	}
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// publish submits the events, and waits until the workers have delivered them all.
func publish(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "belfry-webhooks-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "belfry.db")
	db, err := sqlite.Open(ctx, path, sqlite.Options{})
	if err != nil {
		return err
	}
	defer db.Close()
	s, err := workload.New(workload.Options{Store: db.Tasks()}) // it runs no tasks, so it needs no Start
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.Queue("webhooks").SetLimits(ctx, limits); err != nil {
		return err
	}

	for _, name := range []string{"ash", "birch"} {
		stop, err := startWorker(name, path)
		if err != nil {
			return err
		}
		defer stop()
	}
	endpoint := newEndpoint()
	server := httptest.NewServer(endpoint)
	defer server.Close()

	var tasks []*workload.AsyncResult[int]
	for _, customer := range customers {
		for n := 1; n <= eventsEach; n++ {
			task, err := deliverKind.Submit(ctx, s, event{server.URL, n}, workload.TaskOptions{Partition: customer})
			if err != nil {
				return err
			}
			tasks = append(tasks, task)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for _, task := range tasks {
		if _, err := task.Await(ctx); err != nil {
			return err
		}
	}
	fmt.Print("\n", endpoint.summary())
	return nil
}

// startWorker runs this program again. The worker stops when its input is closed, or this process dies.
func startWorker(name, path string) (stop func(), err error) {
	cmd := exec.Command(os.Args[0], "-worker", name, "-db", path)
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		return nil, err
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := cmd.Wait(); err != nil {
			log.Printf("worker %s: %v", name, err)
		}
	}()
	return func() {
		input.Close()
		<-stopped
	}, nil
}

// untilInputCloses returns a context that ends with the standard input.
func untilInputCloses(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin) // an error ends it too
	}()
	return ctx
}
