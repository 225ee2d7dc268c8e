// Belfry shows and steers the schedules, tasks and queues of a fleet from a shell. It talks to the
// store itself, so no service has to be running.
//
//	go install github.com/belfry-go/belfry/cmd/belfry@main
//	belfry --db belfry.db tasks --state failed
//
// Run "belfry help" for its commands, or read docs/command.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"
	_ "time/tzdata" // for --zone and CRON_TZ on a host without zone files

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func main() {
	a := &app{terminal: newTerminal(os.Stdin, os.Stdout, os.Stderr)}
	err := a.rootCommand().ExecuteContext(untilInterrupted())
	err = cmp.Or(err, a.flush())
	if err != nil {
		a.printError(err)
		os.Exit(1)
	}
}

// untilInterrupted returns a context that the first Ctrl-C cancels. A second one ends the process at once.
// Its cause is plain context.Canceled, which that of signal.NotifyContext is not in every release of Go.
func untilInterrupted() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signaled, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(signaled, func() {
		stop()
		cancel()
	})
	return ctx
}

// app holds what all commands share: the global flags, and the terminal.
type app struct {
	*terminal
	db, schema, prefix string
}

func (a *app) rootCommand() *cobra.Command {
	cobra.EnableCaseInsensitive = true
	root := &cobra.Command{
		Use:   "belfry",
		Short: "Show and steer the schedules, tasks and queues in a Belfry store",
		Long: `Show and steer the schedules, tasks and queues in a Belfry store.

Name the store with --db or BELFRY_DB: the path of an SQLite file, or a
postgres:// or redis:// URL. Only "migrate" creates or migrates anything.`,
		Example: `  export BELFRY_DB=postgres://app@localhost/shop
  belfry queues
  belfry tasks --state failed`,
		Args:              onlySubcommands,
		RunE:              showHelp,
		PersistentPreRunE: refuseBlankFlags,
		SilenceErrors:     true, // main prints them, without passwords or control characters
		SilenceUsage:      true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.db, "db", "", "the store's `address`: an SQLite path, or a postgres:// or redis:// URL (default $BELFRY_DB)")
	flags.StringVar(&a.schema, "schema", "", "the `name` of the PostgreSQL schema that has the tables (default: by the search path)")
	flags.StringVar(&a.prefix, "prefix", "", "the `text` that begins SQLite's tables or Redis's keys (default belfry_ or belfry:)")
	flags.BoolVar(&a.asJSON, "json", false, "print JSON, for scripts")
	flags.Var(&a.zone, "zone", "the time zone in which times are shown and read, such as Europe/Paris or Local")

	root.AddCommand(a.migrateCommand(), a.schedulesCommand(), taskCommands{a}.command(), queueCommands{a}.command(), a.dashboardCommand(), a.cronCommand())
	root.SetFlagErrorFunc(usageError)
	completeBuiltInCommands(root)
	return root
}

// completeBuiltInCommands gives cobra's own commands examples, and makes them fail on a wrong name.
func completeBuiltInCommands(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Example = "  belfry help tasks retry"
			cmd.Args = func(_ *cobra.Command, args []string) error {
				topic, rest, _ := root.Find(args)
				return onlySubcommands(topic, rest)
			}
		case "completion":
			cmd.Example = "  source <(belfry completion bash)"
			cmd.Args, cmd.RunE = onlySubcommands, showHelp
			for _, shell := range cmd.Commands() {
				shell.Example = fmt.Sprintf("  belfry completion %[1]s > belfry.%[1]s", shell.Name())
			}
		}
	}
}

func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }

// withList makes a command such as "tasks" do what its "list" does when no subcommand is named.
func withList(parent, list *cobra.Command, others ...*cobra.Command) *cobra.Command {
	parent.Args, parent.RunE = onlySubcommands, list.RunE
	parent.Flags().AddFlagSet(list.Flags())
	parent.AddCommand(list)
	parent.AddCommand(others...)
	return parent
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\nSee \"%s --help\".", err, cmd.CommandPath())
}

// onlySubcommands refuses any argument, since it can only be a mistyped subcommand.
func onlySubcommands(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	return usageError(cmd, fmt.Errorf("unknown command %q%s", args[0], didYouMean(cmd.SuggestionsFor(args[0]))))
}

func didYouMean(names []string) string {
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf(": did you mean %q?", names[0])
}

// checkArguments holds a command to its usage line, in which NAME is required, [NAME] is optional and
// NAME... may repeat.
func checkArguments(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
		return usageError(cmd, fmt.Errorf("%s is missing", strings.TrimSuffix(names[len(args)], "...")))
	}
	if len(args) > len(names) && !strings.Contains(cmd.Use, "...") {
		return usageError(cmd, fmt.Errorf("unexpected argument %q: put text that has spaces in quotes", args[len(names)]))
	}
	for _, arg := range args {
		if strings.TrimSpace(arg) == "" {
			return usageError(cmd, errors.New("an argument is empty"))
		}
	}
	return nil
}

// refuseBlankFlags catches a shell variable that is not set. Taken as no flag at all, it would widen a
// bulk change, or send it to the store in BELFRY_DB.
func refuseBlankFlags(cmd *cobra.Command, _ []string) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if strings.TrimSpace(f.Value.String()) == "" {
			err = usageError(cmd, fmt.Errorf("--%s is empty", f.Name))
		}
	})
	return err
}

// addLimitFlag adds --limit, for which 0 means all.
func addLimitFlag(cmd *cobra.Command, byDefault uint) *uint {
	return cmd.Flags().UintP("limit", "n", byDefault, "show at most this `number`, or 0 for all")
}

// limitOf returns the value of --limit as a number of rows.
func limitOf(flag uint) int {
	const all = math.MaxInt32 - 1
	return int(min(cmp.Or(flag, all), all))
}
