package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"
)

// outcome is how one measurement ended.
type outcome struct {
	result
	err error
}

// entry names one contender in one row.
type entry struct{ row, contender string }

// runner measures contenders, each in a child process, on servers that they all share.
type runner struct {
	servers servers
	fills   map[fillKey]*filled
	several bool // whether there is more than one contender to profile
}

type fillKey struct {
	fill  *fill
	store store
}

// filled is a database that has been given a fill, or the reason why that failed.
type filled struct {
	name string
	err  error
}

// measureAll returns each contender's outcomes, one for each round. A round goes through all the
// rows, so that a slow minute of the machine touches only one of a row's outcomes.
func measureAll(ctx context.Context, rows []row) map[entry][]outcome {
	r := runner{fills: map[fillKey]*filled{}, several: len(rows) > 1 || len(chosen(rows[0])) > 1}
	defer r.servers.close()
	r.buildFills(ctx, rows)
	outcomes := map[entry][]outcome{}
	for round := range *rounds {
		for _, row := range rows {
			contenders := chosen(row)
			for i := range contenders {
				c := contenders[(i+round)%len(contenders)] // they take turns to go first
				began := time.Now()
				res, err := r.measure(ctx, row, c)
				if ctx.Err() != nil {
					return outcomes
				}
				e := entry{row.fullName(), c.name}
				outcomes[e] = append(outcomes[e], outcome{res, err})
				text := figure(res.Value, row.unit) + "  " + res.Note
				if err != nil {
					text = "FAILED: " + err.Error()
				}
				log.Printf("%5.1fs  %-28s %-12s %s", time.Since(began).Seconds(), e.row, e.contender, text)
			}
		}
	}
	return outcomes
}

// chosen returns the row's contenders that -only selects.
func chosen(r row) []contender {
	var contenders []contender
	for _, c := range r.contenders {
		if strings.HasPrefix(strings.ToLower(c.name), strings.ToLower(*only)) {
			contenders = append(contenders, c)
		}
	}
	return contenders
}

func (r *runner) measure(ctx context.Context, row row, c contender) (res result, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("preparing the servers: %v", p)
		}
	}()
	o := order{Role: measureRole, Row: row.fullName(), Contender: c.name, Scale: *scale}
	var name string
	if c.fill == nil {
		name = r.servers.create(row.store)
		defer r.servers.drop(row.store, name)
	} else {
		f := r.fills[fillKey{c.fill, row.store}]
		if f.err != nil {
			return result{}, fmt.Errorf("filling the database: %w", f.err)
		}
		name = f.name
	}
	o.Site = r.servers.site(row.store, name)
	o.Profile = *profilePath
	if o.Profile != "" && r.several {
		o.Profile += "." + strings.NewReplacer("/", "-", " ", "-").Replace(o.Row+"."+o.Contender)
	}
	if row.slow {
		return runChild(ctx, o, *timeout*4)
	}
	return runChild(ctx, o, *timeout)
}

// buildFills makes the large databases that the rows need. Nothing is being timed yet, so it makes
// them all at once.
func (r *runner) buildFills(ctx context.Context, rows []row) {
	var building sync.WaitGroup
	for _, row := range rows {
		for _, c := range chosen(row) {
			key := fillKey{c.fill, row.store}
			if c.fill == nil || r.fills[key] != nil {
				continue
			}
			f := &filled{name: r.servers.create(row.store)}
			r.fills[key] = f
			o := order{Role: fillRole, Row: row.fullName(), Contender: c.name, Scale: *scale, Site: r.servers.site(row.store, f.name)}
			building.Go(func() {
				took := timeOf(func() { _, f.err = runChild(ctx, o, *timeout*30) })
				log.Printf("%5.1fs  the fill %s/%s has ended", took.Seconds(), c.fill.name, row.store.name)
			})
		}
	}
	building.Wait()
}

// runChild carries out an order in a new process. If that fails, the error names a file with all
// that the process wrote, which after a hang is the stack of every goroutine.
func runChild(ctx context.Context, o order, limit time.Duration) (result, error) {
	limit = time.Duration(float64(limit) * max(*scale, 1))
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := o.command(ctx)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) }
	cmd.WaitDelay = 5 * time.Second
	err := cmd.Run()
	if err == nil {
		var res result
		err = json.Unmarshal(stdout.Bytes(), &res)
		return res, err
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return result{}, ctx.Err()
	}

	reason := err.Error()
	_, panicked, found := strings.Cut(stderr.String(), "panic: ")
	if found {
		reason, _, _ = strings.Cut(panicked, "\n")
	} else if ctx.Err() != nil {
		reason = fmt.Sprint("no result after ", limit)
	}
	output := must(os.CreateTemp("", "belfry-bench-*.log"))
	defer output.Close()
	must(stderr.WriteTo(output))
	return result{}, fmt.Errorf("%s (see %s)", reason, output.Name())
}
