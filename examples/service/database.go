package main

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/postgres"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

// database is what *sqlite.DB and *postgres.DB have in common.
type database interface {
	Guard() belfry.Guard
	Tasks() workload.Store
	Close() error
}

func openDatabase(ctx context.Context, cfg config) (database, error) {
	if !strings.HasPrefix(cfg.Database, "postgres://") && !strings.HasPrefix(cfg.Database, "postgresql://") {
		return sqlite.Open(ctx, cfg.Database, sqlite.Options{})
	}
	pool, err := pgxpool.New(ctx, cfg.Database)
	if err != nil {
		return nil, err
	}
	defer pool.Close() // Belfry takes only its settings; keep it if you have queries of your own
	return postgres.Open(ctx, pool, postgres.Options{})
}
