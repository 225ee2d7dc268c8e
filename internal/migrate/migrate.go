// Package migrate reads a back end's numbered SQL files, and decides which of them a database lacks.
//
// A deploy runs two releases at once, and a rollback starts the older one on the newer one's tables.
// So a file whose changes do earlier releases no harm, such as one that only adds, begins with the line
//
//	-- compatible from: 3
//
// A release that knows version 3 or later then still opens the tables. A file without that line
// locks out every release that does not have it.
package migrate

import (
	"fmt"
	"io/fs"
	"strings"
)

// Scripts returns the files migrations/001_*.sql, 002_*.sql and so on, in order. Each is followed by
// a statement that records its version. That begins with insert, such as "INSERT INTO migrations",
// whose table the first file must create. The files are embedded, so a gap in their numbers or a
// wrong first line is a bug, and panics.
func Scripts(files fs.FS, insert string) []string {
	names, _ := fs.Glob(files, "migrations/*.sql")
	scripts := make([]string, len(names))
	for i, name := range names {
		version := i + 1
		text, err := fs.ReadFile(files, name)
		if err != nil || !strings.HasPrefix(name, fmt.Sprintf("migrations/%03d_", version)) {
			panic(fmt.Sprintf("%s is not migration %d: %v", name, version, err))
		}
		record := fmt.Sprintf("(version) VALUES (%d)", version)
		if rest, ok := strings.CutPrefix(string(text), "-- compatible from:"); ok {
			var oldest int
			if _, err := fmt.Sscan(rest, &oldest); err != nil || oldest >= version {
				panic(name + " does not name an earlier version in its first line")
			}
			record = fmt.Sprintf("(version, compatible_from) VALUES (%d, %d)", version, oldest)
		}
		scripts[i] = fmt.Sprintf("%s\n%s %s;\n", text, insert, record)
	}
	return scripts
}

// Pending returns the scripts that a database lacks. It reads table, which must exist, through ask,
// which returns the number that a query selects. It is an error if the database is ahead of the
// scripts, unless all that it has beyond them is compatible.
func Pending(scripts []string, table string, ask func(query string) (int, error)) ([]string, error) {
	version, err := ask("SELECT coalesce(max(version), 0) FROM " + table)
	if err != nil {
		return nil, err
	}
	known := len(scripts)
	if version <= known {
		return scripts[max(version, 0):], nil
	}
	newer := fmt.Sprintf("the schema is at version %d, newer than the %d that this release of Belfry knows", version, known)
	oldest, err := ask("SELECT max(coalesce(compatible_from, version)) FROM " + table)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", newer, err)
	}
	if oldest > known {
		return nil, fmt.Errorf("%s, and needs a release that knows %d: upgrade Belfry", newer, oldest)
	}
	return nil, nil
}

// Allow returns an error if some of the known scripts are pending, and the options of Open forbid
// applying them.
func Allow(known, pending int, skipMigrations, readOnly bool) error {
	if pending == 0 || !skipMigrations && !readOnly {
		return nil
	}
	state := fmt.Sprintf("the schema is at version %d, this release of Belfry needs %d", known-pending, known)
	if pending == known {
		state = "Belfry's tables are not there"
	}
	option := "SkipMigrations"
	if readOnly {
		option = "ReadOnly"
	}
	return fmt.Errorf("%s, and %s is set: run `belfry migrate`, or apply the SQL from PendingMigrations", state, option)
}
