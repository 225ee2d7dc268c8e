package main

import (
	"bufio"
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
	tasks     int
	setup     setup
	processes int // of workers; 0 for this one

	filled      bool // the tasks are in the database already
	staleStats  bool // PostgreSQL last analyzed the tables when they were empty
	toTheEnd    bool // every task is run, however long that takes
	inWaves     bool // the library starts many tasks together, as seldom as once a second
	notesMemory bool // the result says how much memory the worker holds
}

func (b backlog) measure(library string, at site) result {
	tasks, d := scaled(b.tasks), at.near().Database
	near := openQueue(library, at.near(), b.setup)
	defer near.close()
	storedBefore, completedBefore := near.stored(), near.completed() // of a fill
	if !b.filled {
		storedBefore += b.submit(near, d)
	}
	completed := func() int { return near.completed() - completedBefore }

	runs := newLedger(tasks, b.setup)
	var memoryBefore float64
	if b.notesMemory {
		memoryBefore = liveBytes()
	}
	stop := b.startWorkers(library, at, runs)
	res := b.time(runs, tasks, completed)
	if b.notesMemory {
		res.Note = fmt.Sprintf("the worker holds %.1f MB", (liveBytes()-memoryBefore)/1e6)
	}
	stop()

	expect("tasks stored", near.stored(), storedBefore)
	expect("tasks completed, of those that ran", completed(), runs.total())
	if b.setup.CompleteInTx {
		expect("transactions committed", countOrders(d), runs.total())
	}
	return res
}

// measureAgainAndAgain is measure for a backlog that is over before its workers are warm. The same workers get it
// anew until a window has been timed, and the first time does not count. In between, the tasks are deleted.
func (b backlog) measureAgainAndAgain(library string, at site) result {
	tasks, d := scaled(b.tasks), at.near().Database
	near, q := openBoth(library, at, b.setup)
	defer near.close()
	defer q.close()
	table := map[string]string{belfryLibrary: "belfry_tasks", riverLibrary: "river_job"}[library]
	var runs atomic.Pointer[ledger]
	workOff := func() time.Duration {
		took := runs.Load().awaitCompleted(tasks, near.completed).Sub(runs.Load().firstStart())
		expect("transactions committed", countOrders(d), tasks)
		d.exec("DELETE FROM orders; DELETE FROM " + table)
		runs.Store(newLedger(tasks, b.setup))
		return took
	}
	runs.Store(newLedger(tasks, b.setup))
	b.submit(near, d)
	q.start(func(j job) error { return runs.Load().record(j) })
	workOff()

	restartProfile()
	var done int
	var took time.Duration
	for ; took < window(); done += tasks {
		submitBacklog(near, b.setup, tasks)
		took += workOff()
	}
	return rate(done, took)
}

// submit stores the backlog, gives PostgreSQL its statistics, and returns the number of tasks.
func (b backlog) submit(q queue, d database) int {
	if b.staleStats {
		d.analyzeForTheLastTime()
	}
	submitBacklog(q, b.setup, scaled(b.tasks))
	if !b.staleStats {
		d.analyze()
	}
	return scaled(b.tasks)
}

// time returns the rate from the first start until the store shows every task completed. Workers that
// are too slow for that are judged by the completions stored in one window, after a warm-up.
func (b backlog) time(runs *ledger, tasks int, completed func() int) result {
	waitUntil(func() bool { return runs.total() > 0 })
	allRunWithin := func(d time.Duration) bool {
		end := time.Now().Add(d)
		waitUntil(func() bool { return runs.total() == tasks || time.Now().After(end) })
		return runs.total() == tasks
	}
	progress := func() (time.Time, int) {
		if b.inWaves {
			return runs.lastStart(), runs.total() // so that the window holds a whole number of waves
		}
		return time.Now(), completed()
	}
	if !b.toTheEnd && !allRunWithin(warmUp()) {
		from, before := progress()
		for !allRunWithin(window()) {
			until, after := progress()
			if after > before {
				return rate(after-before, until.Sub(from))
			}
		}
	}
	return rate(tasks, runs.awaitCompleted(tasks, completed).Sub(runs.firstStart()))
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
