package postgres_test

import (
	"testing"

	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/workload"
)

func TestStore(t *testing.T) {
	for name, url := range map[string]func(testing.TB) string{"Direct": serverURL, "PgBouncer": bouncerURL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			belfrytest.TestStore(t, func(t *testing.T) workload.Store {
				return openDB(t, newPool(t, url(t)), postgres.Options{Schema: newName() + ` "$$'é{?`}).Tasks()
			})
		})
	}
}
