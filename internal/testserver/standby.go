package testserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// StartStandby starts a synchronous standby of a PostgreSQL server, with the same settings.
func StartStandby(primary *Server) (*Server, error) {
	s, err := newServer("QUIT")
	if err != nil {
		return nil, err
	}
	s.argv = slices.Clone(primary.argv)
	s.argv[slices.Index(s.argv, "-p")+1] = s.port()
	s.ready = s.pingPostgres
	return s.orClose(s.Follow(primary))
}

// Follow replaces a PostgreSQL server's data with a copy of the primary's, and starts it as a
// standby. It returns once the primary's commits wait for it.
func (s *Server) Follow(primary *Server) error {
	s.Kill()
	if err := os.RemoveAll(filepath.Join(s.dir, "data")); err != nil {
		return err
	}
	// Without this, the primary may recycle log files that a standby which is away still needs.
	if err := primary.Configure("wal_keep_size", "1GB"); err != nil {
		return err
	}
	if err := s.RunTool("pg_basebackup", "-d", PostgresURL(primary.Addr), "-D", "data", "-R", "--checkpoint=fast", "--no-sync"); err != nil {
		return err
	}
	if err := s.Start(); err != nil {
		return err
	}
	if err := primary.Configure("synchronous_standby_names", "*"); err != nil {
		return err
	}
	return primary.AwaitTrue("SELECT count(*) > 0 FROM pg_stat_replication WHERE sync_state = 'sync'")
}

// Promote makes a standby the primary. Its commits wait for no standby, until one follows it.
func (s *Server) Promote() error {
	if err := s.Configure("synchronous_standby_names", ""); err != nil {
		return err
	}
	return s.AwaitTrue("SELECT pg_promote()")
}

// Demote makes a primary refuse writes, as the first step of a switchover does. Its connections
// stay open.
func (s *Server) Demote() error { return s.Configure("default_transaction_read_only", "on") }

// Configure changes a setting of a running PostgreSQL server, and waits until new sessions have it.
// Both arguments become part of a statement as they are.
func (s *Server) Configure(name, value string) error {
	if _, err := s.askPostgres(fmt.Sprintf("ALTER SYSTEM SET %s = '%s'", name, value)); err != nil {
		return err
	}
	if _, err := s.askPostgres("SELECT pg_reload_conf()"); err != nil {
		return err
	}
	return s.AwaitTrue(fmt.Sprintf("SELECT current_setting('%s') = '%s'", name, value))
}

// AwaitTrue repeats a query on a PostgreSQL server until it selects true, for at most a minute.
func (s *Server) AwaitTrue(query string) error {
	return await(s.exited, func() error {
		answer, err := s.askPostgres(query)
		if err == nil && answer != "t" {
			return errors.New("this did not come true: " + query)
		}
		return err
	})
}

// askPostgres runs a statement on a connection of its own, and returns its first value, if any.
func (s *Server) askPostgres(statement string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgconn.Connect(ctx, PostgresURL(s.Addr))
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, statement).ReadAll()
	if err != nil || len(results[0].Rows) == 0 {
		return "", err
	}
	return string(results[0].Rows[0][0]), nil
}
