package main_test

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

// refusedBeforeMigration runs a command of each sort that opens the store.
func refusedBeforeMigration(s shell, cause string) {
	s.t.Helper()
	for _, args := range []string{"tasks", "queues pause default", "dashboard --allow-actions", "migrate --check"} {
		s.fails(cause, strings.Fields(args)...)
	}
}

func TestMigrateSQLite(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.db = "tasks.db"
	refusedBeforeMigration(s, `there is no SQLite file "tasks.db"`)
	contains(t, s.ok("migrate", "--print"), "-- Version 1 BEGIN;")
	files, _ := os.ReadDir(s.folder)
	equal(t, "the number of files made", len(files), 0)

	db, err := sql.Open("sqlite", filepath.Join(s.folder, s.db))
	must(t, err)
	defer db.Close()
	_, err = db.Exec(sqlite.Migrations(sqlite.Options{})[0])
	must(t, err)
	refusedBeforeMigration(s, "is at version 1, and this release needs")
	_, err = db.Exec(s.ok("migrate", "--print"))
	must(t, err)
	contains(t, s.ok("migrate", "--check"), "up to date")

	s.fails("has none of Belfry's tables", "queues", "--prefix", "other_")
	contains(t, s.ok("migrate", "--db", "new.db", "--prefix", "other_"), "Applied")
	s.ok("queues", "--db", " 'new.db' ", "--prefix", "other_")
}

func TestMigratePostgres(t *testing.T) {
	t.Parallel()
	byHand, pool, schema := postgresShell(t)
	refusedBeforeMigration(byHand, fmt.Sprintf("there is no schema %q", schema))
	_, err := pool.Exec(t.Context(), byHand.ok("migrate", "--print")) // which fails if the schema has been made
	must(t, err)
	contains(t, byHand.ok("migrate", "--check", "--json"), `"pending":0`)

	s, _, _ := postgresShell(t)
	contains(t, s.ok("migrate"), "Applied")
	contains(t, s.ok("migrate"), "up to date")
	s.ok("queues")

	s.flags = nil
	s.fails("has none of Belfry's tables", "queues")
}

// databaseShell returns a shell without --schema on a database of its own, which has the given settings.
func databaseShell(t *testing.T, settings ...string) (shell, *pgxpool.Pool) {
	s, admin, _ := postgresShell(t)
	name := "d" + strings.ToLower(rand.Text())
	_, err := admin.Exec(t.Context(), "CREATE DATABASE "+name)
	must(t, err)
	for _, setting := range settings {
		_, err = admin.Exec(t.Context(), "ALTER DATABASE "+name+" SET "+setting)
		must(t, err)
	}
	s.db, s.flags = strings.Replace(s.db, "/postgres?", "/"+name+"?", 1), nil
	pool, err := pgxpool.New(t.Context(), s.db)
	must(t, err)
	t.Cleanup(pool.Close)
	return s, pool
}

func TestPrintedSQLSetsItsIsolationLevel(t *testing.T) {
	t.Parallel()
	s, pool := databaseShell(t, "default_transaction_isolation = 'repeatable read'")
	printed := s.ok("migrate", "--print", "--schema", "shop")
	contains(t, printed, "-- Version 3 BEGIN ISOLATION LEVEL READ COMMITTED;")
	_, err := pool.Exec(t.Context(), printed)
	must(t, err)
	s.ok("migrate", "--check", "--schema", "shop")
}

func TestMigrateNamesTheDefaultSchema(t *testing.T) {
	t.Parallel()
	s, _ := databaseShell(t)
	s.fails(`the schema "public" in`, "migrate", "--check")
	contains(t, s.ok("migrate"), "Applied", `The schema "public" in`)
	contains(t, s.ok("migrate", "--json"), `"schema":"public"`)
	contains(t, s.run("", "migrate", "--print").stderr, `schema "public" in`)
}

func TestForgottenSchemaIsRefused(t *testing.T) {
	t.Parallel()
	s, _ := databaseShell(t)
	s.ok("migrate", "--schema", "shop")
	for _, args := range []string{"migrate", "migrate --print", "migrate --check", "queues"} {
		contains(t, s.fails(`give --schema "shop"`, strings.Fields(args)...), `--schema "public"`)
	}
	s.ok("migrate", "--schema", "billing")
	s.fails(`give --schema "billing" or --schema "shop"`, "migrate")
	contains(t, s.ok("migrate", "--db", s.db+"&search_path=public,shop"), `The schema "shop" in`, "up to date")

	contains(t, s.ok("migrate", "--schema", "public"), "Applied")
	contains(t, s.ok("migrate"), `The schema "public" in`, "up to date")
}

func TestRedisHasNoTasks(t *testing.T) {
	t.Parallel()
	f := redisFleet(t)
	contains(t, f.ok("migrate"), "Redis needs no migrations")
	f.fails("Redis holds only exclusive schedules", "tasks")
	f.fails("Redis holds only exclusive schedules", "schedules", "--stored")
}

// fill gives a store some of everything, with work that a started scheduler would do, and returns the
// commands that read it.
func (f fleet) fill() []string {
	f.host(succeed, "report").Close()
	reads := []string{"schedules", "schedules runs report", "migrate --check"}
	if f.tasks == nil {
		return reads
	}
	must(f.t, mail.Schedule(f.t.Context(), f.tasks, "digest", yearly, "", workload.ScheduleOptions{}))
	must(f.t, f.tasks.Schedules().RunNow(f.t.Context(), "digest"))
	f.submitFailed("past its retention", workload.TaskOptions{FailedRetention: time.Millisecond})
	id := f.submit(workload.TaskOptions{Key: "k", Deadline: time.Millisecond})
	return append(reads, "schedules runs digest", "queues", "tasks list k", "tasks log "+id, "tasks show --show-contents "+id)
}

func (s shell) runAll(commands []string) {
	s.t.Helper()
	for _, command := range commands {
		s.ok(strings.Fields(command)...)
	}
}

func (s shell) as(user *url.Userinfo) shell {
	address, err := url.Parse(s.db)
	must(s.t, err)
	address.User = user
	s.db = address.String()
	return s
}

func TestReadingLeavesSQLiteAsItIs(t *testing.T) {
	t.Parallel()
	f := sqliteFleet(t)
	reads := f.fill()
	stored := func() string {
		file, err := os.ReadFile(f.db)
		must(t, err)
		log, err := os.ReadFile(f.db + "-wal")
		must(t, err)
		return string(file) + string(log)
	}
	// Closing a file drops this process's locks on it, and then the command would tidy the log away. So
	// another process holds the file open.
	f.start("dashboard").await("http://")
	before := stored()
	f.runAll(reads)
	equal(t, "whether the file is unchanged", stored() == before, true)
}

func TestReadOnlyRole(t *testing.T) {
	t.Parallel()
	f := postgresFleet(t)
	reads := f.fill()
	pool, err := pgxpool.New(t.Context(), f.db)
	must(t, err)
	defer pool.Close()
	role := "reader_" + strings.ToLower(rand.Text())
	_, err = pool.Exec(t.Context(), fmt.Sprintf(
		"CREATE ROLE %[1]s LOGIN; GRANT USAGE ON SCHEMA %[2]s TO %[1]s; GRANT SELECT ON ALL TABLES IN SCHEMA %[2]s TO %[1]s",
		role, pgx.Identifier{f.flags[1]}.Sanitize()))
	must(t, err)

	reader := f.as(url.User(role))
	reader.runAll(reads)
	lacks(t, reader.fails("permission denied", "queues", "pause", "mail"), "may have been made")
}

func TestReadOnlyRedisUser(t *testing.T) {
	t.Parallel()
	f := redisFleet(t)
	reads := f.fill()
	client := redis.NewClient(&redis.Options{Addr: strings.TrimPrefix(f.db, "redis://")})
	defer client.Close()
	const password = "hunter @2"
	must(t, client.Do(t.Context(), "ACL", "SETUSER", "reader", "reset", "on", ">"+password, "~*",
		"+eval", "+evalsha", "+time", "+get", "+scan", "+ping").Err())

	reader := f.shell
	reader.db = strings.Replace(f.db, "redis://", "REDIS://reader:"+password+"@", 1)
	reader.runAll(reads)
	reader.fails("can't run this command", "schedules", "pause", "report")
	lacks(t, f.as(url.UserPassword("reader", "hunter3")).fails("WRONGPASS", "schedules"), "hunter")
}

func TestWrongAddresses(t *testing.T) {
	t.Parallel()
	server, err := postgresServer()
	testserver.Check(t, err)
	s := newShell(t)
	absent := filepath.Join(s.folder, "absent")
	must(t, os.WriteFile(filepath.Join(s.folder, "notes.txt"), []byte(strings.Repeat("no database\n", 100)), 0o600))

	for _, c := range []struct{ address, cause string }{
		{"", "no store is named"},
		{".", "is a folder"},
		{"notes.txt", "not a database"},
		{"absent/tasks.db", "no such file or directory"},
		{"mysql://app:hunter2@HOST/shop", `unknown scheme "mysql"`},
		{"host=HOST password=hunter2", "neither a URL nor a file"},
		{"postgres:/app:hunter2@HOST/shop", "neither a URL nor a file"},
		{"postgres://postgres:hunter2@HOST/absent", `database "absent" does not exist`},
		{"postgres://nobody:x@hunter2@HOST/postgres", `role "nobody" does not exist`},
		{"postgres://app:hunter2@/shop?host=" + absent, "no such file or directory"},
		{"postgres://app:hunter2@HOST/shop?sslmode=perhaps", "sslmode"},
		{"postgres://HOST/shop?password=hunter2&sslmode=perhaps", "sslmode"},
		{"postgres://app:12/hunter2@HOST/shop", "write % as %25, / as %2F"},
		{"postgres://app:%hunter2@HOST/shop", "begins no escape"},
		{"postgres://app:hunter2/shop", "port is not a number"},
		{"redis://:hunter2@HOST/first", "invalid database number"},
		{"redis://:hunter2@bad host", "invalid character"},
		{"redis://:x#hunter2@HOST", "# as %23"},
	} {
		s.db = strings.ReplaceAll(c.address, "HOST", server.Addr)
		lacks(t, s.fails(c.cause, "migrate"), "hunter")
	}
	files, _ := os.ReadDir(s.folder)
	equal(t, "the number of files", len(files), 1)

	address := "postgres://app:hunter2@" + server.Addr
	lacks(t, s.fails("unknown command", address, "tasks"), "hunter")
	lacks(t, s.fails("unknown shorthand flag", "tasks", "-db="+address), "hunter")
	s.db = address
	lacks(t, s.ok("--help"), "hunter")
	s.fails("--db is empty", "tasks", "--db", "")
	s.fails("on PostgreSQL, use --schema", "tasks", "--prefix", "a")
	s.fails("--schema is for PostgreSQL", "tasks", "--db", "a.db", "--schema", "a")
}

func TestLostReplyIsNotCalledAFailure(t *testing.T) {
	t.Parallel()
	f := redisFleet(t)
	f.host(succeed, "report").Close()
	proxy, err := testserver.StartProxy(strings.TrimPrefix(f.db, "redis://"))
	must(t, err)
	defer proxy.Close()
	f.db = "redis://" + proxy.Addr

	p := f.start(append([]string{"schedules", "backfill", "report"}, leapDays...)...)
	p.await("This will run")
	proxy.Set(testserver.DropReplies)
	sent := proxy.Traffic().ToServer
	fmt.Fprintln(p.input, "y")
	eventually(t, "the command has sent something", func() bool { return proxy.Traffic().ToServer > sent })
	must(t, p.Process.Signal(os.Interrupt))
	p.await("the change may have been made")
	equal(t, "the exit code", p.exitCode(), 1)
}
