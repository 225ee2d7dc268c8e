package sqlite_test

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload/driver"
)

// runDespiteErrors runs a script one statement at a time and goes on after errors, as the sqlite3 shell does.
func runDespiteErrors(app *sql.DB, script string) (failures int) {
	var statement string
	for line := range strings.Lines(script) {
		statement += line
		inTrigger := strings.Contains(statement, "CREATE TRIGGER") && line != "END;\n"
		if inTrigger || !strings.HasSuffix(line, ";\n") {
			continue
		}
		if _, err := app.Exec(statement); err != nil {
			failures++
		}
		statement = ""
	}
	return failures
}

func TestScriptThatIsRunAgainChangesNothing(t *testing.T) {
	path := newPath(t)
	app := openApp(t, path)
	app.SetMaxOpenConns(1)
	scripts := sqlite.Migrations(sqlite.Options{})
	for _, script := range scripts {
		equal(t, "failures of the first run", runDespiteErrors(app, "BEGIN;\n"+script+"COMMIT;\n"), 0)
	}
	records := newRecords(1, nil)
	records[0].Reason = driver.Suspended
	insert(t, openDB(t, path, sqlite.Options{}).Tasks(), records)
	state := func() []any {
		return []any{
			number(t, app, "SELECT reason FROM belfry_tasks"),
			number(t, app, "SELECT count(*) FROM belfry_task_sequence"),
			number(t, app, "SELECT count(*) FROM sqlite_schema"),
		}
	}

	before := state()
	for _, script := range scripts {
		if runDespiteErrors(app, "BEGIN;\n"+script+"COMMIT;\n") == 0 {
			t.Error("the second run reported no error")
		}
	}
	equal(t, "the task's reason, the rows of the sequence and the size of the schema", state(), before)
}
