package main

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"runtime/pprof"
	"slices"
	"strings"
)

// orderVariable is the environment variable that makes this program a child, and holds its order.
const orderVariable = "BELFRY_BENCH_ORDER"

// order is what a child process is to do.
type order struct {
	Role  role
	Site  site
	Scale float64

	Row, Contender string // to measure or to fill for
	Profile        string // the file for a CPU profile, if any

	Library string // of a worker
	Setup   setup
}

type role int

const (
	measureRole role = iota // print a contender's result
	fillRole                // build a contender's fill
	workerRole              // run tasks for the measurement that started it
)

// command returns the process that would carry out the order. It inherits no setting of DBOS, some
// of which would have that library call its makers' service.
func (o order) command(ctx context.Context) *exec.Cmd {
	cmd := exec.CommandContext(ctx, must(os.Executable()))
	cmd.Env = slices.DeleteFunc(os.Environ(), func(setting string) bool { return strings.HasPrefix(setting, "DBOS") })
	cmd.Env = append(cmd.Env, orderVariable+"="+string(must(json.Marshal(o))))
	return cmd
}

// runAsChild carries out this process's order, and reports whether it had one.
func runAsChild() bool {
	text := os.Getenv(orderVariable)
	if text == "" {
		return false
	}
	var o order
	check(json.Unmarshal([]byte(text), &o))
	*scale, *profilePath = o.Scale, o.Profile
	var res result
	switch o.Role {
	case workerRole:
		runWorker(o)
		return true
	case fillRole:
		o.contender().fill.build(o.Site)
		o.Site.Database.settle()
	case measureRole:
		c := o.contender()
		restartProfile()
		res = c.measure(o.Site)
		pprof.StopCPUProfile()
	}
	check(json.NewEncoder(os.Stdout).Encode(res))
	return true
}

func (o order) contender() contender {
	for _, s := range suites() {
		for _, r := range s.rows {
			for _, c := range r.contenders {
				if r.fullName() == o.Row && c.name == o.Contender {
					return c
				}
			}
		}
	}
	panic("there is no " + o.Contender + " in " + o.Row)
}

// restartProfile drops what the CPU profile holds so far. A measurement calls it after a costly set-up.
func restartProfile() {
	if *profilePath != "" {
		pprof.StopCPUProfile()
		check(pprof.StartCPUProfile(must(os.Create(*profilePath))))
	}
}
