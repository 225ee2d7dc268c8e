package workload_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// slowApplies takes a second over each change.
type slowApplies struct{ workload.Store }

func (s slowApplies) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	time.Sleep(time.Second)
	return s.Store.Apply(ctx, changes)
}

func onSlowStore(t *testing.T, test func(*testing.T, *Scheduler)) {
	synctest.Test(t, func(t *testing.T) { test(t, started(t, Options{Store: slowApplies{workload.NewMemoryStore(nil)}})) })
}
