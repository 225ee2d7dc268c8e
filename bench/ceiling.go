package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry/workload"
)

func init() { suites["ceiling"] = onPostgres(ceiling) }

// ceiling finds the most that one database sustains, with tasks submitted, run and pruned at once.
func ceiling(postgres databases) {
	for _, size := range []int{0, 100_000} {
		on := func(name string, fresh databases) contender {
			return contender{name: name, measure: func() result {
				d, drop := fresh()
				defer drop()
				return sustained(d, text(size))
			}}
		}
		list(fmt.Sprintf("Submit, run and prune for ten seconds, with payloads of %d bytes", size), "tasks/s",
			on("PostgreSQL", postgres), on("SQLite", sqliteDatabases))
	}
}

func sustained(d database, payload string) result {
	store, closeStore := d.tasks()
	defer closeStore()
	s := must(workload.New(workload.Options{Store: store, MaxConcurrent: manyWorkers, Retention: time.Second}))
	defer s.Close()
	var handled atomic.Int64
	waiting := make(chan struct{}, 1000) // keeps the producers from running ahead
	check(jobKind.Handle(s, func(context.Context, *workload.Task, job) (struct{}, error) {
		handled.Add(1)
		return <-waiting, nil
	}))
	check(s.Start(background))
	var producers sync.WaitGroup
	began := time.Now()
	for range 256 {
		producers.Go(func() {
			for time.Since(began) < 10*time.Second {
				waiting <- struct{}{}
				must(jobKind.Submit(background, s, job{Text: payload}, workload.TaskOptions{}))
			}
		})
	}
	producers.Wait()
	return rate(int(handled.Load()), began)
}
