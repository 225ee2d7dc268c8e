package sqlite_test

import (
	"database/sql"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/belfry-go/belfry/sqlite"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "belfry.db") }

func openDB(t testing.TB, path string, o sqlite.Options) *sqlite.DB {
	t.Helper()
	db, err := sqlite.Open(t.Context(), path, o)
	check(t, err)
	t.Cleanup(func() { check(t, db.Close()) })
	return db
}

// openApp opens the file as an application would.
func openApp(t testing.TB, path string) *sql.DB {
	t.Helper()
	app, err := sql.Open("sqlite", path)
	check(t, err)
	t.Cleanup(func() { app.Close() })
	return app
}

func execute(t testing.TB, app *sql.DB, query string) {
	t.Helper()
	_, err := app.Exec(query)
	check(t, err)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one that says %q", err, text)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}
