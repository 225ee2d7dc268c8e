//go:build unix

// Package faulttest runs a fleet of real processes on a real store, and breaks things. Its test
// files hold the scenarios; the rest knows nothing of what the processes do.
package faulttest

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

const roleVariable = "BELFRY_FAULTTEST_ROLE"

// Role is a program that the test binary can run as a child process. It is configured by a C, and
// sends its parent reports of type R.
type Role[C, R any] struct{ name string }

var roles = map[string]func(ctx context.Context, config []byte) error{}

// NewRole defines a role, in the initializer of a package-level variable. run's context ends when
// the process is asked to stop or its parent dies. A report that has been made survives a kill.
func NewRole[C, R any](name string, run func(ctx context.Context, config C, report func(R)) error) Role[C, R] {
	roles[name] = func(ctx context.Context, text []byte) error {
		var config C
		if err := json.Unmarshal(text, &config); err != nil {
			return err
		}
		return run(ctx, config, func(r R) {
			if err := json.NewEncoder(os.Stdout).Encode(r); err != nil { // one write, so lines never mix
				log.Fatal(err)
			}
		})
	}
	return Role[C, R]{name}
}

// PlayRole comes first in TestMain. In a child process it runs the role, and exits.
func PlayRole() {
	name := os.Getenv(roleVariable)
	if name == "" {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
		time.Sleep(time.Minute)
		panic("the role has not returned a minute after it was asked to stop")
	}()
	if err := roles[name](ctx, []byte(os.Args[1])); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

// Process is a running role. Its methods are for one goroutine at a time.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	stdin  io.Closer
	exited chan struct{}
	err    error // of Wait
	ended  bool
}

// Start starts a process, which is killed at the end of the test. receive gets its reports, on a
// goroutine of the process's own. The test fails if the process does, or finds a data race.
func (r Role[C, R]) Start(t testing.TB, config C, receive func(R)) *Process {
	t.Helper()
	cmd := exec.Command(os.Args[0], string(must(json.Marshal(config))))
	cmd.Env = append(os.Environ(), roleVariable+"="+r.name, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	// In a group of its own, a frozen process is hung up by the kernel when its parent dies.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p := &Process{t: t, cmd: cmd, stdin: must(cmd.StdinPipe()), exited: make(chan struct{})}
	lines := bufio.NewReader(must(cmd.StdoutPipe()))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.exited)
		for {
			line, err := lines.ReadBytes('\n')
			if err != nil { // a kill can cut the last line short
				break
			}
			var report R
			if err := json.Unmarshal(line, &report); err != nil {
				t.Errorf("%s reported %q: %v", r.name, line, err)
				continue
			}
			receive(report)
		}
		p.err = cmd.Wait()
	}()
	t.Cleanup(p.Kill)
	return p
}

// Freeze stops the process where it is, until Thaw.
func (p *Process) Freeze() { p.signal(syscall.SIGSTOP) }

// Thaw lets a frozen process continue.
func (p *Process) Thaw() { p.signal(syscall.SIGCONT) }

// Kill ends the process without warning, and returns once its last report has been received.
func (p *Process) Kill() {
	p.signal(syscall.SIGKILL)
	p.wait()
}

// Stop ends the role's context, and waits for the process to exit.
func (p *Process) Stop() {
	p.stdin.Close()
	p.wait()
}

func (p *Process) signal(s os.Signal) { _ = p.cmd.Process.Signal(s) } // fails only if it has exited

func (p *Process) wait() {
	<-p.exited
	if !p.ended && p.cmd.ProcessState.ExitCode() > 0 {
		p.t.Errorf("process %d: %v", p.cmd.Process.Pid, p.err)
	}
	p.ended = true
}

// must is for errors that only a bug in the test can cause.
func must[T any](v T, err error) T {
	if err != nil {
		panic(fmt.Sprint("faulttest: ", err))
	}
	return v
}

// Await polls until check returns nil, and fails the test with its error after two minutes.
func Await(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}
