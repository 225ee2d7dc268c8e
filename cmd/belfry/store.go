package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// access is what a command may do to the store.
type access int

const (
	readOnly access = iota
	readWrite
	migrating // only this may create a file, a schema or a table
)

// connect returns the backend that the global flags name.
func (a *app) connect(ctx context.Context) (backend, error) {
	kind, address, err := parseAddress(cmp.Or(a.db, os.Getenv("BELFRY_DB")))
	switch {
	case err != nil:
		return nil, err
	case a.schema != "" && kind != postgresStore:
		return nil, fmt.Errorf("--schema is for PostgreSQL: on %s, use --prefix", kind)
	case a.prefix != "" && kind == postgresStore:
		return nil, errors.New("--prefix is for SQLite and Redis: on PostgreSQL, use --schema")
	case kind == postgresStore:
		return connectPostgres(ctx, address, a.schema)
	case kind == redisStore:
		return connectRedis(ctx, address, a.prefix)
	}
	return &sqliteBackend{path: address, prefix: a.prefix}, nil
}

// store reaches a backend through schedulers that are never started, so nothing is claimed or pruned.
type store struct {
	exclusive *belfry.Scheduler
	tasks     *workload.Scheduler // nil on Redis
}

// withStore opens the store for the length of fn.
func (a *app) withStore(ctx context.Context, mode access, fn func(*store) error) error {
	b, err := a.connect(ctx)
	if err != nil {
		return err
	}
	defer b.close()
	if err := checkMigrated(ctx, b); err != nil {
		return err
	}
	guard, tasks, err := b.open(ctx, mode)
	if err != nil {
		return err
	}

	var s store
	quiet := slog.New(slog.DiscardHandler) // each call returns its error, and nothing runs in the background
	s.exclusive, err = belfry.New(belfry.Options{Guard: guard, Logger: quiet})
	if err != nil {
		return err
	}
	defer s.exclusive.Close()
	if tasks != nil {
		s.tasks, err = workload.New(workload.Options{Store: tasks, Logger: quiet})
		if err != nil {
			return err
		}
		defer s.tasks.Close()
	}

	err = fn(&s)
	if mode == readWrite && isLostReply(err) {
		return fmt.Errorf("%w\nThe store did not answer, so the change may have been made. Look before you repeat it.", err)
	}
	return err
}

func isLostReply(err error) bool {
	var network net.Error // which a context's deadline is too
	return errors.As(err, &network) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.Canceled)
}

// runFunc is the type of a command's RunE.
type runFunc = func(*cobra.Command, []string) error

// onStore returns a RunE that calls fn with the store open.
func (a *app) onStore(mode access, fn func(ctx context.Context, s *store, args []string) error) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		return a.withStore(cmd.Context(), mode, func(s *store) error { return fn(cmd.Context(), s, args) })
	}
}

var errNoTasks = errors.New("Redis holds only exclusive schedules: tasks, queues and stored schedules are in SQLite or PostgreSQL")

// onTasks is onStore for a command that needs tasks.
func (a *app) onTasks(mode access, fn func(ctx context.Context, w *workload.Scheduler, args []string) error) runFunc {
	return a.onStore(mode, func(ctx context.Context, s *store, args []string) error {
		if s.tasks == nil {
			return errNoTasks
		}
		return fn(ctx, s.tasks, args)
	})
}

// completeFrom returns a shell completion that offers names from the store.
func (a *app) completeFrom(names func(ctx context.Context, s *store, typed string) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		var offers []string
		// A shell has nowhere to show an error, so a store that fails offers nothing.
		_ = a.withStore(cmd.Context(), readOnly, func(s *store) error {
			found, err := names(cmd.Context(), s, typed)
			for _, name := range found {
				if escape(name) == name {
					offers = append(offers, name)
				}
			}
			return err
		})
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}
