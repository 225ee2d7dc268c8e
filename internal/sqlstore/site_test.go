package sqlstore_test

import (
	"sync"
	"testing"

	"github.com/belfry-go/belfry/internal/memstore"
	"github.com/belfry-go/belfry/workload"
)

// process is a scheduler with connections of its own to a store that others share.
type process struct {
	*workload.Scheduler
	begin func() (tx workload.Tx, commit, rollback func() error)
}

// site is an empty store, for tests of what must be the same in memory as in a database.
type site struct {
	t    *testing.T
	open func() (workload.Store, process) // the process has no scheduler yet
}

// onEverySite runs a test on the three stores at once.
func onEverySite(t *testing.T, test func(*testing.T, site)) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		t.Run("memory", func(t *testing.T) {
			store := workload.NewMemoryStore(nil).(*memstore.Store)
			begin := func() (workload.Tx, func() error, func() error) {
				tx := store.Begin()
				return tx, tx.Commit, tx.Rollback
			}
			test(t, site{t, func() (workload.Store, process) { return store, process{begin: begin} }})
		})
	})
	for _, driver := range []string{"sqlite", "pgx"} {
		wg.Go(func() { t.Run(driver, func(t *testing.T) { test(t, newDatabase(t, driver).site()) }) })
	}
}

func (d *database) site() site {
	return site{d.t, func() (workload.Store, process) {
		db := d.open()
		return db.tasks, process{begin: func() (workload.Tx, func() error, func() error) {
			tx := must(d.Begin())
			return db.tx(tx), tx.Commit, tx.Rollback
		}}
	}}
}

// process handles kind with fn, or only submits if that is nil.
func (s site) process(fn handler) process {
	store, p := s.open()
	p.Scheduler = s.scheduler(workload.Options{Store: store}, fn)
	return p
}

func (s site) scheduler(o workload.Options, fn handler) *workload.Scheduler {
	o.Logger = quiet
	scheduler := must(workload.New(o))
	s.t.Cleanup(func() { scheduler.Close() })
	if fn != nil {
		ok(kind.Handle(scheduler, fn))
		ok(scheduler.Start(s.t.Context()))
	}
	return scheduler
}

// within calls fn with a transaction that it then commits or, unless inTx is set, with none.
func (p process) within(inTx bool, fn func(workload.Tx)) {
	if !inTx {
		fn(nil)
		return
	}
	tx, commit, _ := p.begin()
	fn(tx)
	ok(commit())
}

func (p process) submit(t *testing.T, inTx bool, n int, o workload.TaskOptions) (task *workload.AsyncResult[int]) {
	p.within(inTx, func(tx workload.Tx) {
		o.Tx = tx
		task = must(kind.Submit(t.Context(), p.Scheduler, n, o))
	})
	return task
}

// withAndWithoutTx runs a test twice on every site.
func withAndWithoutTx(t *testing.T, test func(t *testing.T, s site, inTx bool)) {
	for name, inTx := range map[string]bool{"direct": false, "transaction": true} {
		t.Run(name, func(t *testing.T) { onEverySite(t, func(t *testing.T, s site) { test(t, s, inTx) }) })
	}
}
