package sqlite_test

import (
	"testing"

	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

func TestStore(t *testing.T) {
	belfrytest.TestStore(t, func(t *testing.T) workload.Store {
		return openDB(t, newPath(t), sqlite.Options{Prefix: `a "b" {é}? `}).Tasks()
	})
}
