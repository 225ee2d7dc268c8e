package sqlite_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/belfry-go/belfry/sqlite"
)

func TestPathIsTakenLiterally(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not allow these names")
	}
	t.Chdir(t.TempDir())
	for _, name := range []string{`it's "é" {a}.db`, "what?mode=memory", "100%41#1", "./file:a.db"} {
		create(t, openDB(t, name, sqlite.Options{}).Guard(), name)
		if _, err := os.Stat(name); err != nil {
			t.Error(err)
		}
	}
}

func TestBadPaths(t *testing.T) {
	dir := t.TempDir()
	notes, text := filepath.Join(dir, "notes.txt"), strings.Repeat("These are not tables. ", 100)
	check(t, os.WriteFile(notes, []byte(text), 0o644))
	for path, want := range map[string]string{
		"":                                   "must name a file",
		":memory:":                           "must name a file",
		"file:a.db":                          "connection string",
		"a.db?_txlock=immediate":             "connection string",
		dir:                                  "not a file",
		filepath.Join(dir, "absent", "a.db"): "absent",
		notes:                                "not a database",
	} {
		_, err := sqlite.Open(t.Context(), path, sqlite.Options{})
		wantError(t, err, want)
	}
	if got, err := os.ReadFile(notes); err != nil || string(got) != text {
		t.Errorf("a file that is no database was changed: %v", err)
	}
}

func TestPrefixesAreApart(t *testing.T) {
	path := newPath(t)
	create(t, openDB(t, path, sqlite.Options{Prefix: "billing_"}).Guard(), "a")
	if exists(t, openDB(t, path, sqlite.Options{}).Guard(), "a") {
		t.Error("the record shows under another prefix")
	}
	if !exists(t, openDB(t, path, sqlite.Options{Prefix: "Billing_"}).Guard(), "a") {
		t.Error("the prefix's case matters")
	}
}

func TestNewerSchemaIsRefused(t *testing.T) {
	path := newPath(t)
	g := openDB(t, path, sqlite.Options{}).Guard()
	create(t, g, "a")
	execute(t, openApp(t, path), "INSERT INTO belfry_migrations (version) VALUES (99)")
	_, err := sqlite.Open(t.Context(), path, sqlite.Options{})
	wantError(t, err, "version 99, newer")
	if !exists(t, g, "a") {
		t.Error("the record has gone")
	}
}

func TestNewerSchemaThatOnlyAddsIsUsed(t *testing.T) {
	path, o := newPath(t), sqlite.Options{}
	openDB(t, path, o)
	known := len(sqlite.Migrations(o))
	execute(t, openApp(t, path), fmt.Sprintf("INSERT INTO belfry_migrations (version, compatible_from) VALUES (%d, %d)", known+1, known))
	create(t, openDB(t, path, o).Guard(), "a")
}

func TestMigrateByHand(t *testing.T) {
	path, o := newPath(t), sqlite.Options{SkipMigrations: true}
	app := openApp(t, path)
	for _, script := range sqlite.Migrations(o) {
		_, err := sqlite.Open(t.Context(), path, o)
		wantError(t, err, "SkipMigrations")
		execute(t, app, script)
	}
	create(t, openDB(t, path, o).Guard(), "a")
	var mode string
	if err := openApp(t, path).QueryRow("PRAGMA journal_mode").Scan(&mode); err != nil || mode != "wal" {
		t.Errorf("the journal mode is %q: %v", mode, err)
	}
}
