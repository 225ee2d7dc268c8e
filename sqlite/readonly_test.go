//go:build unix

package sqlite_test

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload/driver"
)

// unprivilegedDir makes file permissions apply to the test, and returns a folder of its own.
func unprivilegedDir(t *testing.T) string {
	if os.Geteuid() == 0 { // root may write to anything
		check(t, syscall.Seteuid(65534))
		t.Cleanup(func() { check(t, syscall.Seteuid(0)) })
	}
	dir, err := os.MkdirTemp("", "belfry-")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func TestReadOnlyFile(t *testing.T) {
	dir := unprivilegedDir(t)
	path := filepath.Join(dir, "belfry.db")
	db := openDB(t, path, sqlite.Options{})
	create(t, db.Guard(), "a")
	check(t, db.Close())

	for _, readOnly := range []string{path, dir} {
		check(t, os.Chmod(readOnly, 0o500))
		_, err := sqlite.Open(t.Context(), path, sqlite.Options{})
		check(t, os.Chmod(readOnly, 0o700))
		wantError(t, err, "read-only")
	}

	g := openDB(t, path, sqlite.Options{}).Guard()
	create(t, g, "b")
	if !exists(t, g, "a") || !exists(t, g, "b") {
		t.Error("a record has gone")
	}
}

func wantFiles(t *testing.T, dir string, want int) {
	t.Helper()
	files, err := os.ReadDir(dir)
	if err != nil || len(files) != want {
		t.Errorf("the folder has %v, want %d files: %v", files, want, err)
	}
}

func TestReadOnlyOption(t *testing.T) {
	for name, modes := range map[string]struct{ file, folder os.FileMode }{
		"AllWritable":    {0o600, 0o700},
		"ReadOnlyFile":   {0o400, 0o700},
		"ReadOnlyFolder": {0o600, 0o500},
		"AllReadOnly":    {0o400, 0o500},
	} {
		t.Run(name, func(t *testing.T) {
			dir := unprivilegedDir(t)
			path := filepath.Join(dir, "belfry.db")
			chmod := func(file, folder os.FileMode) {
				check(t, os.Chmod(path, file))
				check(t, os.Chmod(dir, folder))
			}
			writer := openDB(t, path, sqlite.Options{})
			create(t, writer.Guard(), "a")
			check(t, writer.Close())

			chmod(modes.file, modes.folder)
			defer chmod(0o600, 0o700)
			pending, err := sqlite.PendingMigrations(t.Context(), path, sqlite.Options{})
			if err != nil || len(pending) != 0 {
				t.Errorf("%d migrations are pending: %v", len(pending), err)
			}
			wantFiles(t, dir, 1)
			g := openDB(t, path, sqlite.Options{ReadOnly: true}).Guard()
			if !exists(t, g, "a") {
				t.Error("the record does not show")
			}
			_, err = g.Swap(t.Context(), []belfry.GuardWrite{{Name: "c", Version: 1}})
			wantError(t, err, "readonly")

			chmod(0o600, 0o700)
			create(t, openDB(t, path, sqlite.Options{}).Guard(), "b")
			chmod(modes.file, modes.folder)
			if !exists(t, g, "b") {
				t.Error("the record of a writer that came later does not show")
			}
		})
	}
}

func TestReadOnlyRefusesWritesInTheCallersTransaction(t *testing.T) {
	path := newPath(t)
	openDB(t, path, sqlite.Options{})
	db := openDB(t, path, sqlite.Options{ReadOnly: true})
	tx, err := openApp(t, path).Begin()
	check(t, err)

	marks := []driver.Mark{{Data: []byte("a")}}
	_, err = db.Tx(tx).Insert(t.Context(), nil, marks)
	wantError(t, err, "ReadOnly")
	_, err = db.Tx(tx).Apply(t.Context(), []driver.Change{{Marks: marks}})
	wantError(t, err, "ReadOnly")
	_, err = db.Tx(tx).Holders(t.Context(), []driver.Key{{Kind: "kind", Key: "key"}})
	check(t, err)
	check(t, tx.Commit())
}

func TestLookingCreatesNothing(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "mistyped.db")
	for _, o := range []sqlite.Options{{ReadOnly: true}, {SkipMigrations: true}} {
		_, err := sqlite.Open(t.Context(), path, o)
		wantError(t, err, "no such file")
	}
	_, err := sqlite.PendingMigrations(t.Context(), path, sqlite.Options{})
	wantError(t, err, "no such file")
	wantFiles(t, dir, 0)

	all := sqlite.Migrations(sqlite.Options{})
	execute(t, openApp(t, path), all[0])
	_, err = sqlite.Open(t.Context(), path, sqlite.Options{ReadOnly: true})
	wantError(t, err, "at version 1")
	pending, err := sqlite.PendingMigrations(t.Context(), path, sqlite.Options{})
	if err != nil || !slices.Equal(pending, all[1:]) {
		t.Errorf("%d of %d migrations are pending: %v", len(pending), len(all), err)
	}
}
