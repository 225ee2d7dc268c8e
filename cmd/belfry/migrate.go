package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

type migrateResult struct {
	Schema  string `json:"schema,omitzero"`
	Version int    `json:"version"` // that this release needs
	Applied int    `json:"applied"`
	Pending int    `json:"pending"`
	SQL     string `json:"sql,omitzero"`
}

func (a *app) migrateCommand() *cobra.Command {
	var check, printSQL bool
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Create Belfry's tables, or bring them up to date",
		Long: `Create Belfry's tables, or bring them up to date. It also creates the SQLite
file or the PostgreSQL schema. Redis needs no migrations.`,
		Example: `  belfry migrate --db belfry.db
  belfry migrate --check
  belfry migrate --print > pending.sql`,
		Args: checkArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			b, err := a.connect(cmd.Context())
			if err != nil {
				return err
			}
			defer b.close()
			plan, err := b.plan(cmd.Context())
			switch {
			case err != nil:
				return err
			case printSQL:
				return a.printMigrations(plan)
			case check && len(plan.scripts) > 0:
				if err := a.result(migrateResult{Schema: plan.schema, Version: plan.latest, Pending: len(plan.scripts)}, func() {}); err != nil {
					return err
				}
				return plan.problem()
			}
			return a.migrate(cmd.Context(), b, plan)
		},
	}
	cmd.Flags().BoolVar(&check, "check", false, "change nothing, and fail if a migration is pending")
	cmd.Flags().BoolVar(&printSQL, "print", false, "change nothing, and print the SQL of the pending migrations")
	cmd.MarkFlagsMutuallyExclusive("check", "print")
	return cmd
}

func (a *app) migrate(ctx context.Context, b backend, plan migrationPlan) error {
	if len(plan.scripts) > 0 {
		if _, _, err := b.open(ctx, migrating); err != nil {
			return err
		}
	}
	return a.result(migrateResult{Schema: plan.schema, Version: plan.latest, Applied: len(plan.scripts)}, func() {
		switch {
		case plan.latest == 0:
			a.line("Redis needs no migrations.")
		case len(plan.scripts) == 0:
			a.line("The %s is up to date.", plan.where)
		default:
			a.line("Applied %s. The %s is at version %d.", plural(len(plan.scripts), "migration"), plan.where, plan.latest)
		}
	})
}

func (a *app) printMigrations(plan migrationPlan) error {
	var sql strings.Builder
	for i, script := range plan.scripts {
		version := plan.latest - len(plan.scripts) + i + 1
		if i == 0 && plan.setup != "" { // not before BEGIN, which cannot set an isolation level once a statement has run
			script = plan.setup + "\n\n" + script
		}
		fmt.Fprintf(&sql, "-- Version %d\n%s;\n%sCOMMIT;\n\n", version, plan.begin, script)
	}
	switch {
	case plan.latest == 0:
		a.note("Redis needs no migrations.")
	case plan.missing:
		a.note("There is no %s yet, so these are all the migrations.", plan.where)
	case len(plan.scripts) == 0:
		a.note("No migration is pending for the %s.", plan.where)
	default:
		a.note("This SQL is for the %s.", plan.where)
	}
	return a.result(migrateResult{Schema: plan.schema, Version: plan.latest, Pending: len(plan.scripts), SQL: sql.String()}, func() {
		fmt.Fprint(a.out, sql.String()) // it must run as it is, and holds no text but ours and the flags'
	})
}

// checkMigrated returns an error unless the store's tables are current. The stores would refuse too, but in
// terms of their Go options.
func checkMigrated(ctx context.Context, b backend) error {
	plan, err := b.plan(ctx)
	if err != nil {
		return err
	}
	return plan.problem()
}

func (p *migrationPlan) problem() error {
	switch len(p.scripts) {
	case 0:
		return nil
	case p.latest:
		if p.missing {
			return fmt.Errorf(`there is no %s: check the name, or create it with "belfry migrate"`, p.where)
		}
		return fmt.Errorf(`the %s has none of Belfry's tables: check --db, and --schema or --prefix, or create them with "belfry migrate"`, p.where)
	}
	return fmt.Errorf(`the %s is at version %d, and this release needs %d: run "belfry migrate"`, p.where, p.latest-len(p.scripts), p.latest)
}
