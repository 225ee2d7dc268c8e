package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
)

const occurrences = 4

// report is a line that an instance printed.
type report struct {
	instance, what, due string
	attempt             int
	token               uint64
}

// supervise kills whichever instance starts the second run, and counts the finished runs.
func supervise() error {
	dir, err := os.MkdirTemp("", "belfry-fleet-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	f := &fleet{processes: map[string]*os.Process{}, reports: make(chan report)}
	for _, name := range []string{"ash", "birch", "cedar"} {
		if err := f.start(name, filepath.Join(dir, "belfry.db")); err != nil {
			return err
		}
	}
	go func() {
		f.running.Wait()
		close(f.reports)
	}()

	starts, finishes := 0, map[string]int{}
	for r := range f.reports {
		fmt.Printf("%-5s %-8s the run due at %s (attempt %d, token %d)\n", r.instance, r.what, r.due, r.attempt, r.token)
		if r.what == "finished" {
			if finishes[r.due]++; len(finishes) == occurrences {
				f.stop()
			}
		} else if starts++; starts == 2 {
			fmt.Printf("%-5s is killed\n", r.instance)
			if err := f.processes[r.instance].Kill(); err != nil {
				return err
			}
		}
	}

	fmt.Println()
	once := len(finishes) >= occurrences
	for _, due := range slices.Sorted(maps.Keys(finishes)) {
		fmt.Printf("%s  finished runs: %d\n", due, finishes[due])
		once = once && finishes[due] == 1
	}
	if !once {
		return errors.New("not every occurrence finished exactly once")
	}
	fmt.Println("Each occurrence ran to its end exactly once.")
	return nil
}

// fleet is the child processes. Each stops when its input is closed, or this process dies.
type fleet struct {
	processes map[string]*os.Process
	inputs    []io.Closer
	reports   chan report
	running   sync.WaitGroup
}

func (f *fleet) start(name, path string) error {
	cmd := exec.Command(os.Args[0], "-instance", name, "-db", path)
	cmd.Stderr = os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	f.processes[name], f.inputs = cmd.Process, append(f.inputs, in)
	f.running.Go(func() {
		for {
			var r report
			if _, err := fmt.Fscanln(out, &r.instance, &r.what, &r.due, &r.attempt, &r.token); err != nil {
				_ = cmd.Wait() // one is killed, and any other that fails says why
				return
			}
			f.reports <- r
		}
	})
	return nil
}

func (f *fleet) stop() {
	for _, in := range f.inputs {
		in.Close()
	}
}
