package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"

	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

// The task exists only if the transaction that submits it commits.
func ExampleDB_Tx() {
	must := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	must(err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "app.db")

	db, err := sqlite.Open(ctx, path, sqlite.Options{})
	must(err)
	defer db.Close()
	s, err := workload.New(workload.Options{Store: db.Tasks()})
	must(err)
	defer s.Close()
	app, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(5000)") // the application's own connections
	must(err)
	defer app.Close()

	welcome := workload.NewKind[string, struct{}]("welcome", workload.TaskOptions{})
	for _, commit := range []bool{false, true} {
		tx, err := app.BeginTx(ctx, nil)
		must(err)
		_, err = welcome.Submit(ctx, s, "new.user@example.com", workload.TaskOptions{Tx: db.Tx(tx)})
		must(err)
		if commit {
			must(tx.Commit())
		} else {
			must(tx.Rollback())
		}

		tasks, err := s.Count(ctx, workload.Filter{})
		must(err)
		fmt.Printf("committed: %t, tasks: %d\n", commit, tasks)
	}
	// Output:
	// committed: false, tasks: 0
	// committed: true, tasks: 1
}
