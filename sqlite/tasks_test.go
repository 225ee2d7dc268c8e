package sqlite_test

import (
	"testing"

	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload/driver"
)

func TestStore(t *testing.T) {
	belfrytest.TestStore(t, func(t *testing.T) driver.Store {
		return openDB(t, newPath(t), sqlite.Options{Prefix: `a "b" {é}? `}).Tasks()
	})
}
