package main

import (
	"fmt"
	"os"
)

func init() { suites["sizes"] = onPostgres(sizes) }

// sizes shows what a task takes on disk once it has been worked off.
func sizes(postgres databases) {
	const tasks = 100_000
	fmt.Println("\nBytes on disk for each small task, after working off 100,000")
	for _, fresh := range []databases{postgres, sqliteDatabases} {
		d, drop := fresh()
		backlog{tasks: tasks, workers: manyWorkers}.measure("belfry", d)
		if d.settle(); d.isPostgres() {
			var size int64
			db := d.open()
			check(db.QueryRow("SELECT pg_total_relation_size('belfry_tasks')").Scan(&size))
			check(db.Close())
			fmt.Println("  PostgreSQL", size/tasks)
		} else {
			fmt.Println("  SQLite    ", must(os.Stat(string(d))).Size()/tasks)
		}
		drop()
	}
}
