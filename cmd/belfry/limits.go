package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/internal/timetext"
	"github.com/belfry-go/belfry/workload"
)

// limitsText names each limit that is set, after its flag.
func limitsText(l operate.Limits) string {
	number := func(label string, n int) string { return when(n > 0, fmt.Sprintf("%s %d", label, n)) }
	return list(
		number("concurrency", l.Concurrency), when(l.Rate != "", "rate "+l.Rate), number("burst", l.Burst),
		number("partition-concurrency", l.PartitionConcurrency), when(l.PartitionRate != "", "partition-rate "+l.PartitionRate),
		number("partition-burst", l.PartitionBurst), when(l.Ordered, "ordered"),
	)
}

func (c queueCommands) limitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "limit QUEUE...",
		Aliases: []string{"limits"},
		Short:   "Set a queue's limits, for the whole fleet",
		Long: `Set a queue's limits, for the whole fleet. Those that you do not name stay as
they are, and 0 removes one. A program that calls SetLimits when it starts will
put its own back.`,
		Example: `  belfry queues limit mail --concurrency 20 --rate 100/s
  belfry queues limit sync --partition-rate 10/5m --ordered
  belfry queues limit mail --clear`,
	}
	var given workload.Limits
	var clearAll bool
	flags := cmd.Flags()
	flags.IntVar(&given.Concurrency, "concurrency", 0, "the most tasks that run at once")
	flags.Var((*rateFlag)(&given.Rate), "rate", "the most starts in a period, such as 100/s or 10/5m")
	flags.IntVar(&given.Rate.Burst, "burst", 0, "the most starts at once under --rate (default: a tenth of a second's worth)")
	flags.IntVar(&given.PartitionConcurrency, "partition-concurrency", 0, "--concurrency for each partition")
	flags.Var((*rateFlag)(&given.PartitionRate), "partition-rate", "--rate for each partition")
	flags.IntVar(&given.PartitionRate.Burst, "partition-burst", 0, "--burst for each partition")
	flags.BoolVar(&given.Ordered, "ordered", false, "run each partition's tasks one at a time, in order; --ordered=false ends that")
	flags.BoolVar(&clearAll, "clear", false, "remove every limit that is not named")
	cmd.MarkFlagsOneRequired("concurrency", "rate", "burst", "partition-concurrency", "partition-rate", "partition-burst", "ordered", "clear")

	return c.queueChangeCommand(cmd, func(q *workload.Queue, ctx context.Context) error {
		stats, err := q.Stats(ctx)
		if err != nil {
			return err
		}
		l := stats.Limits
		if clearAll {
			l = workload.Limits{}
		}
		if flags.Changed("concurrency") {
			l.Concurrency = given.Concurrency
		}
		if flags.Changed("partition-concurrency") {
			l.PartitionConcurrency = given.PartitionConcurrency
		}
		if flags.Changed("ordered") {
			l.Ordered = given.Ordered
		}
		err = errors.Join(changeRate(&l.Rate, given.Rate, flags, ""), changeRate(&l.PartitionRate, given.PartitionRate, flags, "partition-"))
		if err != nil {
			return err
		}
		return q.SetLimits(ctx, l)
	})
}

// changeRate applies the flags for a rate and its burst, whose names begin with prefix.
func changeRate(rate *workload.Rate, given workload.Rate, flags *pflag.FlagSet, prefix string) error {
	if flags.Changed(prefix + "rate") {
		rate.Starts, rate.Per = given.Starts, given.Per
	}
	if flags.Changed(prefix+"burst") || rate.Starts == 0 {
		rate.Burst = given.Burst
	}
	if rate.Starts == 0 && rate.Burst != 0 {
		return fmt.Errorf("--%[1]sburst needs a --%[1]srate", prefix)
	}
	return nil
}

// rateFlag is the value of --rate. It leaves Burst to the flag for that.
type rateFlag workload.Rate

func (r *rateFlag) Type() string { return "rate" }

func (r *rateFlag) String() string {
	if r.Starts == 0 {
		return "0"
	}
	return operate.RateText(workload.Rate(*r))
}

func (r *rateFlag) Set(text string) (err error) {
	r.Starts, r.Per, err = timetext.ParseRate(text)
	if errors.Is(err, timetext.ErrNoStarts) {
		return errors.New(`to start nothing, use "belfry queues pause"; for no limit, write 0`)
	}
	return err
}
