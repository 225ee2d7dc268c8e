//go:build unix

package sqlite_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/belfry-go/belfry/sqlite"
)

func TestReadOnlyFile(t *testing.T) {
	if os.Geteuid() == 0 { // root may write to anything
		check(t, syscall.Seteuid(65534))
		t.Cleanup(func() { check(t, syscall.Seteuid(0)) })
	}
	dir, err := os.MkdirTemp("", "belfry-")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	path := filepath.Join(dir, "belfry.db")
	db := openDB(t, path, sqlite.Options{})
	create(t, db.Guard(), "a")
	check(t, db.Close())

	for _, readOnly := range []string{path, dir} {
		check(t, os.Chmod(readOnly, 0o500))
		_, err = sqlite.Open(t.Context(), path, sqlite.Options{})
		check(t, os.Chmod(readOnly, 0o700))
		wantError(t, err, "read-only")
	}

	g := openDB(t, path, sqlite.Options{}).Guard()
	create(t, g, "b")
	if !exists(t, g, "a") || !exists(t, g, "b") {
		t.Error("a record has gone")
	}
}
