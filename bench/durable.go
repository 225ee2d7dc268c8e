package main

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry/internal/testserver"
)

func init() {
	suites["postgres-submit"] = onPostgres(func(d databases) {
		versus("PostgreSQL: 64 producers submit one by one", "tasks/s", d, 8, oneByOne(0))
		versus("PostgreSQL: submit in bulk", "tasks/s", d, 2, inBulk(200_000, 0))
	})
	suites["postgres-work"] = onPostgres(func(d databases) {
		versus("PostgreSQL: work off 100,000 with 2,000 workers", "tasks/s", d, 2, backlog{tasks: 100_000, workers: manyWorkers}.measure)
	})
	suites["postgres-idle"] = onPostgres(func(d databases) {
		versus("PostgreSQL: submit to start when idle, p99, with our defaults", "ms", d, 1, idleLatency)
	})
	suites["postgres-workers"] = onPostgres(func(d databases) {
		versus("PostgreSQL: work off 100,000 in four processes", "tasks/s", d, 2, backlog{tasks: 100_000, workers: manyWorkers / 4, processes: 4}.measure)
		versus("PostgreSQL: work off 20,000 with 64 workers", "tasks/s", d, 0, backlog{tasks: 20_000, workers: 64}.measure)
	})
	suites["postgres-payloads"] = onPostgres(func(d databases) {
		for _, p := range payloads {
			versus("PostgreSQL: submit one by one, "+p.name, "tasks/s", d, 8, oneByOne(p.size))
			versus("PostgreSQL: submit in bulk, "+p.name, "tasks/s", d, 2, inBulk(p.tasks, p.size))
			versus("PostgreSQL: work off, "+p.name, "tasks/s", d, 2, backlog{tasks: p.tasks, size: p.size, workers: manyWorkers}.measure)
		}
	})
	suites["sqlite"] = func() {
		versus("SQLite: 64 producers submit one by one", "tasks/s", sqliteDatabases, 15, oneByOne(0))
		versus("SQLite: work off 20,000 with 2,000 workers", "tasks/s", sqliteDatabases, 15, backlog{tasks: 20_000, workers: manyWorkers}.measure)
	}
	suites["sqlite-payloads"] = func() {
		for _, p := range payloads {
			versus("SQLite: submit one by one, "+p.name, "tasks/s", sqliteDatabases, 15, oneByOne(p.size))
			versus("SQLite: work off, "+p.name, "tasks/s", sqliteDatabases, 15, backlog{tasks: p.tasks / 3, size: p.size, workers: manyWorkers}.measure)
		}
	}
}

const manyWorkers = 2000

var payloads = []struct {
	name        string
	size, tasks int
}{{"1 KB payloads", 1000, 50_000}, {"100 KB payloads", 100_000, 2000}}

func onPostgres(suite func(databases)) func() {
	return func() {
		server := must(testserver.StartPostgres())
		defer server.Close()
		suite(postgresDatabases(server))
	}
}

// versus compares Belfry with River, each time on an empty database.
func versus(title, unit string, fresh databases, target float64, measure func(library string, d database) result) {
	of := func(library string) func() result {
		return func() result {
			d, drop := fresh()
			defer drop()
			return measure(library, d)
		}
	}
	compare(title, unit, contender{name: "belfry", measure: of("belfry")}, contender{name: "river", target: target, measure: of("river")})
}

// text returns words and numbers, which compress about as well as most JSON does.
func text(size int) string {
	words := strings.Fields("order customer invoice amount status shipped pending address city total item quantity price created")
	random := rand.New(rand.NewPCG(1, 2))
	var b []byte
	for len(b) < size {
		b = fmt.Appendf(b, "%s=%d ", words[random.IntN(len(words))], random.IntN(100_000))
	}
	return string(b[:size])
}

func rate(n int, since time.Time) result {
	return result{value: float64(n) / time.Since(since).Seconds()}
}

func oneByOne(size int) func(string, database) result {
	return func(library string, d database) result {
		q, payload := libraries[library](d, 0, nil), text(size)
		defer q.close()
		run := func(length time.Duration) result {
			var submitted atomic.Int64
			var producers sync.WaitGroup
			began := time.Now()
			for range 64 {
				producers.Go(func() {
					for time.Since(began) < length {
						q.submit(job{int(submitted.Add(1)), payload})
					}
				})
			}
			producers.Wait()
			return rate(int(submitted.Load()), began)
		}
		run(300 * time.Millisecond) // opens the connections
		return run(2 * time.Second)
	}
}

func fill(q taskQueue, tasks, size int) {
	jobs, payload := make([]job, tasks), text(size)
	for i := range jobs {
		jobs[i] = job{i, payload}
	}
	for part := range slices.Chunk(jobs, min(tasks/10, 10_000)) {
		q.submitMany(part)
	}
}

func inBulk(tasks, size int) func(string, database) result {
	return func(library string, d database) result {
		q := libraries[library](d, 0, nil)
		defer q.close()
		began := time.Now()
		fill(q, tasks, size)
		return rate(tasks, began)
	}
}

// backlog times waiting tasks from the start of the workers until the last completion is stored.
type backlog struct {
	tasks, size int
	workers     int // in each process
	processes   int // 0 for this one
	meanwhile   func(database) (end func())
}

func (b backlog) measure(library string, d database) result {
	var handled atomic.Int64
	q := libraries[library](d, b.workers, func(job) { handled.Add(1) })
	defer q.close()
	fill(q, b.tasks, b.size)
	d.settle()
	if b.meanwhile != nil {
		defer b.meanwhile(d)()
	}
	starts := []func(){q.start}
	if b.processes > 0 {
		starts = nil
	}
	for range b.processes {
		start, stop := spawnWorker(library, d, b.workers, &handled)
		defer stop()
		starts = append(starts, start)
	}
	began := time.Now()
	for _, start := range starts {
		start()
	}
	for handled.Load() < int64(b.tasks) || !q.finished() {
		time.Sleep(2 * time.Millisecond)
	}
	r := rate(b.tasks, began)
	if extra := handled.Load() - int64(b.tasks); extra > 0 {
		r.note = fmt.Sprint(extra, " ran twice")
	}
	return r
}

// spawnWorker returns once a process of runWorker is ready to start.
func spawnWorker(library string, d database, workers int, handled *atomic.Int64) (start, stop func()) {
	cmd := exec.Command(must(os.Executable()), "-worker", library, string(d), strconv.Itoa(workers))
	cmd.Stderr = os.Stderr
	in, out := must(cmd.StdinPipe()), bufio.NewScanner(must(cmd.StdoutPipe()))
	check(cmd.Start())
	out.Scan()
	var reading sync.WaitGroup
	reading.Go(func() {
		for out.Scan() {
			handled.Add(must(strconv.ParseInt(out.Text(), 10, 64)))
		}
	})
	return func() { must(in.Write([]byte{0})) }, func() {
		in.Close()
		reading.Wait()
		check(cmd.Wait())
	}
}

// runWorker starts at its first byte of input, and prints how many tasks it handles until the last.
func runWorker(library string, d database, workers int) {
	var handled atomic.Int64
	q := libraries[library](d, workers, func(job) { handled.Add(1) })
	defer q.close()
	go func() {
		for ; ; time.Sleep(10 * time.Millisecond) {
			fmt.Println(handled.Swap(0))
		}
	}()
	must(os.Stdin.Read(make([]byte, 1)))
	q.start()
	must(io.Copy(io.Discard, os.Stdin))
}

// idleLatency submits through one client and works through another, as two processes would.
func idleLatency(library string, d database) result {
	started := make(chan time.Time, 1)
	worker := libraries[library](d, 0, func(job) { started <- time.Now() })
	defer worker.close()
	producer := libraries[library](d, 0, nil)
	defer producer.close()
	worker.start()
	waits := make([]time.Duration, 420)
	for i := range waits {
		time.Sleep(10*time.Millisecond + rand.N(5*time.Millisecond))
		sent := time.Now()
		producer.submit(job{N: i})
		waits[i] = (<-started).Sub(sent)
	}
	waits = waits[20:] // those opened the connections
	return result{p99(waits), fmt.Sprintf("median %.2f ms", waits[len(waits)/2].Seconds()*1e3)}
}
