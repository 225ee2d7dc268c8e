// Command bench times Belfry beside its peers, and prints a table in Markdown.
//
//	go -C bench run .                       # every row that has a peer
//	go -C bench run . -rounds 3             # the same, with medians and ranges
//	go -C bench run . limits sizes million  # the other suites
//	go -C bench run . -run 'retry/pg$' -only belfry -cpuprofile /tmp/cpu.prof
//	go -C bench run . -list
//
// A row is one job on one store. Each of its contenders is measured in a process of its own, on an
// empty database, so one that fails or hangs is reported and does no harm to the rest. That is also
// why a measurement simply panics when a call fails or the work was not done right.
//
// Start reading at row.go. docs/performance.md has the method and the results.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"slices"
	"time"
)

var (
	rounds      = flag.Int("rounds", 1, "how often to measure each row; the median counts")
	runPattern  = flag.String("run", "", "measure only the rows whose name matches this `regexp`, in any suite")
	skipPattern = flag.String("skip", "", "leave out the rows whose name matches this `regexp`")
	only        = flag.String("only", "", "measure only the contenders whose name has this `prefix`, such as belfry")
	profilePath = flag.String("cpuprofile", "", "write a CPU profile to this `file`, or one beside it for each measurement")
	scale       = flag.Float64("scale", 1, "multiply sizes and durations by this: 0.02 to see that the rows work, 5 for a longer profile")
	timeout     = flag.Duration("timeout", 30*time.Second, "give up on a measurement after this long; the suite million gets longer")
	list        = flag.Bool("list", false, "list the rows, and measure nothing")
)

// suite is a named list of rows.
type suite struct {
	name string
	rows []row
}

// suites returns every row. The first suite is the default.
func suites() []suite {
	return []suite{
		{"peers", slices.Concat(
			taskRows(), limitRows(), workflowRows(), storedScheduleRows(),
			closureRows(), cronRows(), scheduleRows(), exclusiveRows(),
		)},
		{"limits", limitRowsWithoutPeer()},
		{"sizes", sizeRows()},
		{"million", millionRows()},
	}
}

func main() {
	log.SetFlags(0)
	if runAsChild() {
		return
	}
	flag.Parse()
	rows, err := chooseRows(flag.Args())
	if err != nil {
		log.Fatal(err)
	}
	if *list {
		for _, r := range rows {
			fmt.Printf("%-32s %s\n", r.fullName(), r.job)
		}
		return
	}

	// After an interrupt, what has been measured so far is still printed.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	began := time.Now()
	results := measureAll(ctx, rows)
	stop()
	fmt.Printf("\n%s %s/%s, %d cores, scale %g, %d round(s) in %v\n\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), *scale, *rounds, time.Since(began).Round(time.Second))
	if failed := printTable(os.Stdout, rows, results); failed > 0 {
		os.Exit(1)
	}
}

// chooseRows returns the rows that the flags select from the named suites.
func chooseRows(names []string) ([]row, error) {
	run, err := regexp.Compile(*runPattern)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	skip, err := regexp.Compile(*skipPattern)
	if err != nil {
		return nil, fmt.Errorf("-skip: %w", err)
	}
	all := suites()
	var known []string
	for _, s := range all {
		known = append(known, s.name)
	}
	if len(names) == 0 {
		names = known[:1]
		if *runPattern != "" || *list {
			names = known
		}
	}
	var rows []row
	for _, name := range names {
		i := slices.Index(known, name)
		if i < 0 {
			return nil, fmt.Errorf("there is no suite %q: the suites are %v, and flags go before them", name, known)
		}
		for _, r := range all[i].rows {
			skipped := *skipPattern != "" && skip.MatchString(r.fullName())
			if run.MatchString(r.fullName()) && !skipped {
				rows = append(rows, r)
			}
		}
	}
	if len(rows) == 0 {
		return nil, fmt.Errorf("no row of %v is selected: see -list", names)
	}
	return rows, nil
}
