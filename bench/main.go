// Command bench times Belfry beside its peers, and prints the ratios.
//
//	go -C bench run .             # every suite
//	go -C bench run . cron burst  # the named ones
//	go -C bench run . -list
package main

import (
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
)

// suites maps a name to a function that calls compare. Each file adds its own.
var suites = map[string]func(){}

var (
	rounds  = flag.Int("rounds", 3, "how often to measure each contender; the median counts")
	only    = flag.String("only", "", "measure only the contenders whose name has this prefix")
	profile = flag.String("cpuprofile", "", "write a CPU profile to this file")
	listed  = flag.Bool("list", false, "list the suites")
	worker  = flag.Bool("worker", false, "be a worker process, as some suites need")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *worker {
		runWorker(flag.Arg(0), database(flag.Arg(1)), must(strconv.Atoi(flag.Arg(2))))
		return
	}
	all := slices.Sorted(maps.Keys(suites))
	if *listed {
		fmt.Println(all)
		return
	}
	names := flag.Args()
	if len(names) == 0 {
		names = all
	}
	for _, name := range names {
		if suites[name] == nil {
			log.Fatalf("no suite %q: there are %v", name, all)
		}
	}
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	fmt.Printf("%s %s/%s, %d cores, median of %d rounds\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), *rounds)
	for _, name := range names {
		suites[name]()
	}
}

// check panics, so that deferred calls stop any servers.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
