// Package migrate reads a back end's numbered SQL files, and decides which of them a database lacks.
package migrate

import (
	"fmt"
	"io/fs"
	"strings"
)

// Scripts returns the files migrations/001_*.sql, 002_*.sql and so on, in order. Each is followed by
// a statement that adds its number to table, which the first must create. The files are embedded,
// so a gap in their numbers is a bug, and panics.
func Scripts(files fs.FS, table string) []string {
	names, _ := fs.Glob(files, "migrations/*.sql")
	scripts := make([]string, len(names))
	for i, name := range names {
		text, err := fs.ReadFile(files, name)
		if err != nil || !strings.HasPrefix(name, fmt.Sprintf("migrations/%03d_", i+1)) {
			panic(fmt.Sprintf("%s is not migration %d: %v", name, i+1, err))
		}
		scripts[i] = fmt.Sprintf("%s\nINSERT INTO %s (version) VALUES (%d);\n", text, table, i+1)
	}
	return scripts
}

// Pending returns the scripts that a database at the given version lacks. It is an error if the
// database is ahead of them, or if it is behind and its owner migrates by hand.
func Pending(scripts []string, version int, byHand bool) ([]string, error) {
	switch {
	case version > len(scripts):
		return nil, fmt.Errorf("the schema is at version %d, newer than the %d that this release of Belfry knows: upgrade Belfry", version, len(scripts))
	case version < len(scripts) && byHand:
		return nil, fmt.Errorf("the schema is at version %d, this release of Belfry needs %d, and SkipMigrations is set: apply the SQL from Migrations", version, len(scripts))
	}
	return scripts[max(version, 0):], nil
}
