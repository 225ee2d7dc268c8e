package sqlstore

import (
	"context"
	"sync"

	"github.com/belfry-go/belfry/workload/driver"
)

// Listeners is the schedulers of this process that listen to one store. Set the fields before use.
type Listeners struct {
	// Watch reports what other processes do, until its context ends. It runs while anyone listens.
	Watch func(context.Context)

	joining sync.Mutex // held while Watch starts or stops
	stop    func()     // of Watch, if it runs
	closed  bool

	mu  sync.RWMutex
	all map[*func(driver.Notice)]bool
}

// Listen is that of [driver.Store].
func (l *Listeners) Listen(notify func(driver.Notice)) (stop func()) {
	l.change(func() { l.all[&notify] = true })
	return func() { l.change(func() { delete(l.all, &notify) }) }
}

// Close stops Watch for good.
func (l *Listeners) Close() { l.change(func() { l.closed = true }) }

func (l *Listeners) change(edit func()) {
	l.joining.Lock()
	defer l.joining.Unlock()
	l.mu.Lock()
	if l.all == nil {
		l.all = map[*func(driver.Notice)]bool{}
	}
	edit()
	wanted := len(l.all) > 0 && !l.closed
	l.mu.Unlock()

	switch {
	case wanted && l.stop == nil:
		ctx, cancel := context.WithCancel(context.Background())
		var watching sync.WaitGroup
		watching.Go(func() { l.Watch(ctx) })
		l.stop = func() { cancel(); watching.Wait() }
	case !wanted && l.stop != nil:
		l.stop()
		l.stop = nil
	}
}

// Notify tells every listener.
func (l *Listeners) Notify(n driver.Notice) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for notify := range l.all {
		(*notify)(n)
	}
}
