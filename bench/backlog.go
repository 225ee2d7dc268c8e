package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// backlog measures how fast workers get through waiting tasks.
type backlog struct {
	tasks      int
	setup      setup
	processes  int  // of workers; 0 for this one
	staleStats bool // PostgreSQL last analyzed the tables when they were empty
}

func (b backlog) measure(library string, at site) result {
	tasks := scaled(b.tasks)
	near := openQueue(library, at.near(), b.setup)
	defer near.close()
	if b.staleStats {
		at.near().Database.analyze()
	}
	submitBacklog(near, b.setup, tasks)
	if !b.staleStats {
		at.near().Database.analyze()
	}

	runs := newLedger(tasks, b.setup)
	stop := b.startWorkers(library, at, runs)
	res := b.time(near, runs, tasks)
	stop()

	stored, completedInAll := near.count()
	expect("tasks stored", stored, tasks)
	expect("tasks completed, of those that ran", completedInAll, runs.total())
	if b.setup.CompleteInTx {
		expect("transactions committed", countOrders(at.near().Database), completedInAll)
	}
	return res
}

// time returns the rate from the first start until the store shows every task completed. Workers that
// are too slow for that are judged by the completions stored in one window, after a warm-up.
func (b backlog) time(near queue, runs *ledger, tasks int) result {
	waitUntil(func() bool { return runs.total() > 0 })
	allRunWithin := func(d time.Duration) bool {
		end := time.Now().Add(d)
		waitUntil(func() bool { return runs.total() == tasks || time.Now().After(end) })
		return runs.total() == tasks
	}
	// Tasks that fail once are never cut short, since no completion shows the work on first attempts.
	if !b.setup.FailOnce && !allRunWithin(warmUp()) {
		from := time.Now()
		_, before := near.count()
		for !allRunWithin(window()) {
			until := time.Now()
			_, after := near.count()
			if after > before {
				return rate(after-before, until.Sub(from))
			}
		}
	}
	return rate(tasks, awaitCompleted(near, runs, tasks).Sub(runs.firstStart()))
}

func submitBacklog(q queue, s setup, tasks int) {
	for jobs := range slices.Chunk(s.jobs(0, tasks), 10_000) {
		q.submitAll(jobs)
	}
}

func (b backlog) startWorkers(library string, at site, runs *ledger) (stop func()) {
	if b.processes == 0 {
		q := openQueue(library, at, b.setup)
		restartProfile()
		q.start(runs.record)
		return q.close
	}
	workers := make([]*workerProcess, b.processes)
	callEach(len(workers), len(workers), func(i int) {
		workers[i] = spawnWorker(order{Role: workerRole, Library: library, Site: at, Setup: b.setup}, runs)
	})
	for _, w := range workers {
		w.start()
	}
	return func() { callEach(len(workers), len(workers), func(i int) { workers[i].stop() }) }
}

// awaitCompleted returns the time at which the store first showed n completions. It asks only once
// the handlers have run, since counting is work for the database.
func awaitCompleted(q queue, runs *ledger, n int) (at time.Time) {
	waitUntil(func() bool { return runs.total() >= n })
	waitUntil(func() bool {
		at = time.Now()
		_, completed := q.count()
		return completed >= n
	})
	return at
}

// ledger records which tasks have run. It fails the measurement if one runs twice or out of its order.
type ledger struct {
	setup       setup
	failed, ran []atomic.Bool // by the job's number
	count       atomic.Int64
	first       atomic.Pointer[time.Time]
}

func newLedger(tasks int, s setup) *ledger {
	return &ledger{setup: s, failed: make([]atomic.Bool, tasks), ran: make([]atomic.Bool, tasks)}
}

var errFirstAttempt = errors.New("the first attempt fails")

// record is the handler of every task.
func (l *ledger) record(j job) error {
	if l.first.Load() == nil {
		l.first.CompareAndSwap(nil, new(time.Now()))
	}
	if l.setup.FailOnce && !l.failed[j.N].Swap(true) {
		return errFirstAttempt
	}
	expect("bytes of payload", len(j.Text), l.setup.PayloadBytes)
	before := j.N - l.setup.Partitions // the one before it in its partition
	if l.setup.Limits.Ordered && before >= 0 && !l.ran[before].Load() {
		panic(fmt.Sprintf("task %d ran before task %d of its partition", j.N, before))
	}
	if l.ran[j.N].Swap(true) {
		panic(fmt.Sprintf("task %d ran twice", j.N))
	}
	l.count.Add(1)
	return nil
}

func (l *ledger) total() int { return int(l.count.Load()) }

func (l *ledger) firstStart() time.Time { return *l.first.Load() }

// workerProcess is a process of runWorker.
type workerProcess struct {
	input io.WriteCloser
	ended chan struct{}
}

// spawnWorker returns once the process is ready to start. The tasks that it runs go in the ledger.
func spawnWorker(o order, runs *ledger) *workerProcess {
	cmd := o.command(background)
	cmd.Stderr = os.Stderr
	w := &workerProcess{input: must(cmd.StdinPipe()), ended: make(chan struct{})}
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	check(cmd.Start())
	lines.Scan()
	go func() {
		for lines.Scan() {
			check(runs.record(job{N: must(strconv.Atoi(lines.Text()))}))
		}
		check(cmd.Wait())
		close(w.ended)
	}()
	return w
}

func (w *workerProcess) start() { must(w.input.Write([]byte{0})) }

func (w *workerProcess) stop() {
	check(w.input.Close())
	<-w.ended
}

// runWorker prints a line when it is ready, starts at its first byte of input, and stops at the end
// of that. Meanwhile it prints the number of each task that it runs.
func runWorker(o order) {
	var mu sync.Mutex
	output := bufio.NewWriter(os.Stdout)
	flush := func() {
		mu.Lock()
		defer mu.Unlock()
		check(output.Flush())
	}
	q := openQueue(o.Library, o.Site, o.Setup)
	fmt.Println("ready")
	must(os.Stdin.Read(make([]byte, 1)))
	go func() {
		for range time.Tick(5 * time.Millisecond) {
			flush()
		}
	}()
	q.start(func(j job) error {
		mu.Lock()
		defer mu.Unlock()
		_, err := fmt.Fprintln(output, j.N)
		return err
	})
	must(io.Copy(io.Discard, os.Stdin))
	q.close()
	flush()
}
