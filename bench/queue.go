package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belfry-go/belfry/workload"
)

// queue is one library's client of one database, as the task rows use it.
type queue interface {
	submit(job)
	submitAll([]job) // in the library's fastest way

	// start begins to run tasks. An error from handle fails the attempt.
	start(handle func(job) error)

	// These count tasks in the store: all of them, and those that have completed.
	stored() int
	completed() int

	// close lets the running tasks finish, and stores their outcomes.
	close()
}

// The libraries that have a queue.
const (
	belfryLibrary = "Belfry"
	riverLibrary  = "River"
	asynqLibrary  = "Asynq"
	dbosLibrary   = "DBOS"
)

func openQueue(library string, at site, s setup) queue {
	switch library {
	case riverLibrary:
		return openRiver(at.Database, s)
	case dbosLibrary:
		return openDBOSQueue(at.Database, s)
	case asynqLibrary:
		return openAsynq(at.DurableRedis, s)
	}
	return openBelfry(at.Database, s)
}

// job is the arguments of every task.
type job struct {
	N    int    `json:"n"`
	Text string `json:"text,omitempty"`
}

// setup is what a row asks of every library. The zero value is small tasks of one kind in one queue,
// with Belfry's defaults.
type setup struct {
	Slots  int // tasks at once, in each queue of each process
	Kinds  int
	Queues int

	PayloadBytes int
	Metadata     bool
	Keyed        bool
	FailOnce     bool

	// Each of these happens in a transaction that also inserts a row of the application's.
	SubmitInTx, CompleteInTx bool

	Partitions int
	Limits     workload.Limits
}

const (
	defaultSlots = 64               // Belfry's, which the peers are given too
	tenants      = 10               // in the metadata
	retryBackoff = time.Millisecond // for all libraries, so that waiting is not what is measured
)

func (s setup) slots() int { return cmp.Or(s.Slots, defaultSlots) }

// kindOf changes every hundred tasks, since one call of Belfry's submits one kind.
func (s setup) kindOf(j job) int { return j.N / 100 % max(s.Kinds, 1) }

func kindName(i int) string { return "job" + strconv.Itoa(i) }

func (s setup) queueOf(j job) string { return queueName(j.N % max(s.Queues, 1)) }

func queueName(i int) string {
	if i == 0 {
		return "default"
	}
	return "queue" + strconv.Itoa(i)
}

func (s setup) partitionOf(j job) string {
	if s.Partitions == 0 {
		return ""
	}
	// Real names do not sort in the order of their tasks, and an odd factor scatters these without repeating any.
	return fmt.Sprintf("customer%08x", uint32(j.N%s.Partitions)*2654435761)
}

func (s setup) metadataOf(j job) map[string]string {
	if !s.Metadata {
		return nil
	}
	return map[string]string{"tenant": "tenant" + strconv.Itoa(j.N%tenants), "request": "request" + strconv.Itoa(j.N)}
}

// jobs returns n jobs, numbered from first.
func (s setup) jobs(first, n int) []job {
	jobs, text := make([]job, n), sampleText(s.PayloadBytes)
	for i := range jobs {
		jobs[i] = job{first + i, text}
	}
	return jobs
}

// sampleText returns words and numbers, which compress about as well as most JSON does.
func sampleText(size int) string {
	words := strings.Fields("order customer invoice amount status shipped pending address city total item quantity price created")
	random := rand.New(rand.NewPCG(1, 2))
	var text []byte
	for len(text) < size {
		text = fmt.Appendf(text, "%s=%d ", words[random.IntN(len(words))], random.IntN(100_000))
	}
	return string(text[:size])
}

// application is the program around a queue, with its own connections and its own table.
type application struct{ pool *pgxpool.Pool }

// openApplication returns nil unless the setup has transactions.
func openApplication(d database, s setup) *application {
	if !s.SubmitInTx && !s.CompleteInTx {
		return nil
	}
	a := &application{d.pool()}
	must(a.pool.Exec(background, "CREATE TABLE IF NOT EXISTS orders (n bigint PRIMARY KEY)"))
	return a
}

// order inserts a job's row and calls also, in one transaction.
func (a *application) order(ctx context.Context, j job, also func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, a.pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO orders VALUES ($1)", j.N)
		if err != nil {
			return err
		}
		return also(tx)
	})
}

func (a *application) close() {
	if a != nil {
		a.pool.Close()
	}
}

// countOrders returns how many of the application's transactions have committed.
func countOrders(d database) (n int) {
	db := d.open()
	defer db.Close()
	check(db.QueryRow("SELECT count(*) FROM orders").Scan(&n))
	return n
}
