package testserver

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// PostgresURL is the connection string for the superuser of a PostgreSQL server, given its address
// or that of a PgBouncer or a proxy in front of it. It ends in a query, so "&key=value" can follow.
func PostgresURL(addr string) string {
	return "postgres://postgres@" + addr + "/postgres?sslmode=disable"
}

// StartPostgres starts an empty PostgreSQL server that trusts every user. Settings are "key=value";
// the others keep their defaults, so commits are durable.
func StartPostgres(settings ...string) (*Server, error) {
	initdb, err := find("initdb", "postgresql", "/usr/lib/postgresql/*/bin")
	if err != nil {
		return nil, err
	}
	initdb, err = filepath.EvalSymlinks(initdb) // the other programs are beside the real one
	if err != nil {
		return nil, err
	}
	s, err := newServer("QUIT") // an immediate shutdown: it recovers from its log, and leaves no children
	if err != nil {
		return nil, err
	}
	out, err := s.command(initdb, "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput()
	if err != nil {
		return s.orClose(fmt.Errorf("initdb: %w\n%s", err, out))
	}
	s.argv = []string{filepath.Join(filepath.Dir(initdb), "postgres"), "-D", "data", "-h", "127.0.0.1", "-p", s.port(), "-k", ""}
	for _, setting := range append([]string{"max_connections=200"}, settings...) {
		s.argv = append(s.argv, "-c", setting)
	}
	s.ready = s.pingPostgres
	return s.orClose(s.Start())
}

// StartPgBouncer starts PgBouncer in transaction mode in front of a PostgreSQL server. It resets
// each server connection after every transaction, so that any reliance on session state shows.
// Settings are further lines of its configuration, and override these.
func StartPgBouncer(postgres *Server, settings ...string) (*Server, error) {
	program, err := find("pgbouncer", "pgbouncer", "/usr/sbin")
	if err != nil {
		return nil, err
	}
	s, err := newServer("KILL")
	if err != nil {
		return nil, err
	}
	config := fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
max_client_conn = 500
server_round_robin = 1
server_reset_query_always = 1
server_login_retry = 0.1
%s
`, postgres.port(), s.port(), strings.Join(settings, "\n"))
	if err := os.WriteFile(filepath.Join(s.dir, "pgbouncer.ini"), []byte(config), 0o644); err != nil {
		return s.orClose(err)
	}
	s.argv, s.ready = []string{program, "pgbouncer.ini"}, s.pingPostgres
	return s.orClose(s.Start())
}

// RunTool runs one of a PostgreSQL server's own programs, such as pg_dump, in the server's folder.
func (s *Server) RunTool(name string, args ...string) error {
	program := filepath.Join(filepath.Dir(s.argv[0]), name)
	out, err := s.command(append([]string{program}, args...)...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", name, err, out)
	}
	return nil
}

func (s *Server) pingPostgres() error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	conn, err := pgconn.Connect(ctx, PostgresURL(s.Addr))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.Ping(ctx)
}
