package postgres_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/workload/driver"
)

// oddSchema is a schema whose name needs every kind of quoting.
func oddSchema() postgres.Options { return postgres.Options{Schema: newName() + ` "$$'é{?`} }

func TestStore(t *testing.T) {
	for name, url := range map[string]func(testing.TB) string{"Direct": serverURL, "PgBouncer": bouncerURL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			belfrytest.TestStore(t, func(t *testing.T) driver.Store {
				return openDB(t, newPool(t, url(t)), oddSchema()).Tasks()
			})
		})
	}
}

func TestStoreTx(t *testing.T) {
	t.Run("pgx", func(t *testing.T) {
		t.Parallel()
		belfrytest.TestStoreTx(t, func(t *testing.T) belfrytest.TxStore {
			pool := newPool(t, serverURL(t))
			db := openDB(t, pool, oddSchema())
			return belfrytest.TxStore{Store: db.Tasks(), Begin: func() (driver.Tx, func() error, func() error) {
				ctx := context.Background()
				tx, err := pool.Begin(ctx)
				check(t, err)
				return db.Tx(tx), func() error { return tx.Commit(ctx) }, func() error { return tx.Rollback(ctx) }
			}}
		})
	})
	t.Run("database/sql through PgBouncer", func(t *testing.T) {
		t.Parallel()
		belfrytest.TestStoreTx(t, func(t *testing.T) belfrytest.TxStore {
			pool := newPool(t, bouncerURL(t)+"&default_query_exec_mode=exec")
			db, callers := openDB(t, pool, oddSchema()), stdlib.OpenDBFromPool(pool)
			t.Cleanup(func() { check(t, callers.Close()) })
			return belfrytest.TxStore{Store: db.Tasks(), Begin: func() (driver.Tx, func() error, func() error) {
				tx, err := callers.BeginTx(context.Background(), &sql.TxOptions{})
				check(t, err)
				return db.SQLTx(tx), tx.Commit, tx.Rollback
			}}
		})
	})
}
