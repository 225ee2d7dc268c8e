package workload

import (
	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/memstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// Store keeps the tasks of kinds. Packages sqlite and postgres each have one.
type Store = driver.Store

// Tx is a caller's transaction on the database that holds the tasks. The Tx methods of packages
// postgres and sqlite make one.
type Tx = driver.Tx

// NewMemoryStore returns a [Store] in memory, on the given clock or the real one if that is nil.
// It is for tests in which several schedulers share a store, and they treat it as they would a
// database: Options.MaxTasks does not limit it. One scheduler needs no Store to work in memory.
func NewMemoryStore(clock clockwork.Clock) Store {
	return memstore.New(clocks.OrReal(clock), memstore.Bounds{})
}
