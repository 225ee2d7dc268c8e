package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belfry-go/belfry"
)

type cronResult struct {
	Trigger string      `json:"trigger"`
	English string      `json:"english"`
	Next    []time.Time `json:"next"`
}

func (a *app) cronCommand() *cobra.Command {
	const mostTimes = 10_000
	var count int
	var afterText string
	cmd := &cobra.Command{
		Use:   "cron TEXT...",
		Short: "Say a trigger in English, with its next times",
		Long: `Say a trigger in English, with its next times. It needs no store.

TEXT is a cron expression, an interval or a recurrence. As in a program, it is
in UTC unless it names a zone. --zone shows each time in that zone as well.`,
		Example: `  belfry cron "0 2 * * MON-FRI"
  belfry cron "CRON_TZ=Europe/Paris 30 2 * * *" --after 2030-03-29 --count 3
  belfry cron "@every 90m"`,
		Args:              checkArguments,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			trigger, err := belfry.ParseTrigger(strings.Join(args, " "))
			if err != nil {
				return fmt.Errorf("%w%s", err, when(len(args) > 1, "\nPut the text in quotes, or the shell replaces each * with the names of files."))
			}
			if count < 1 || count > mostTimes {
				return fmt.Errorf("--count is %d: give 1 to %d", count, mostTimes)
			}
			after, err := a.parseTime("after", cmp.Or(afterText, "now"))
			if err != nil {
				return err
			}
			result := cronResult{Trigger: trigger.String(), English: belfry.Explain(trigger), Next: []time.Time{}}
			for at := range belfry.Occurrences(trigger, after.Truncate(time.Second).UTC()) {
				result.Next = append(result.Next, at)
				if len(result.Next) == count {
					break
				}
			}
			return a.result(result, func() { a.printCron(result, cmd.Flags().Changed("zone")) })
		},
	}
	cmd.Flags().IntVarP(&count, "count", "n", 5, "the `number` of times to show")
	cmd.Flags().StringVar(&afterText, "after", "", "begin after this `time` (default now)")
	return cmd
}

func (a *app) printCron(result cronResult, withZone bool) {
	const layout = "Mon " + timeLayout
	a.line("%s", result.English)
	a.line("")
	var rows [][]string
	for _, at := range result.Next {
		row := []string{at.Format(layout)}
		if withZone {
			row = append(row, at.In(a.zone.Location).Format(layout))
		}
		rows = append(rows, row)
	}
	a.table(rows)
	if len(rows) == 0 {
		a.line("It has no occurrence to come.")
	}
}
