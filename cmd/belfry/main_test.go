package main_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/belfry-go/belfry/internal/testserver"
)

// patience bounds the wait for something that must happen.
const patience = 2 * time.Minute

var (
	binary string
	quiet  = slog.New(slog.DiscardHandler)

	// The tests share the servers, and each has a schema or a prefix of its own.
	postgresServer = sync.OnceValues(func() (*testserver.Server, error) { return keep(testserver.StartPostgres("fsync=off")) })
	redisServer    = sync.OnceValues(func() (*testserver.Server, error) { return keep(testserver.StartRedis()) })
	started        = make(chan *testserver.Server, 2)
)

func keep(server *testserver.Server, err error) (*testserver.Server, error) {
	if err == nil {
		started <- server
	}
	return server, err
}

func TestMain(m *testing.M) {
	folder, err := os.MkdirTemp("", "belfry-command")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(folder)
	binary = filepath.Join(folder, "belfry.exe")
	output, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, ".").CombinedOutput()
	if err != nil {
		panic(fmt.Sprintf("go build: %v\n%s", err, output))
	}
	m.Run()
	close(started)
	for server := range started {
		server.Close()
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

// contains checks that text has each of wants, however wide its columns are.
func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}

func lacks(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, word := range unwanted {
		if strings.Contains(text, word) {
			t.Errorf("%q is in:\n%s", word, text)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

// shell runs the command as a process, in an empty folder.
type shell struct {
	t      *testing.T
	folder string
	db     string   // for BELFRY_DB
	flags  []string // for every command
}

func newShell(t *testing.T) shell { return shell{t: t, folder: t.TempDir()} }

func (s shell) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	s.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, append(args, s.flags...)...)
	cmd.Dir = s.folder
	cmd.Env = append(os.Environ(), "BELFRY_DB="+s.db, "GORACE=atexit_sleep_ms=0")
	return cmd
}

type result struct {
	stdout, stderr string
	code           int
}

// run also checks that nothing which the command printed could steer a terminal.
func (s shell) run(input string, args ...string) result {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := s.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	err := cmd.Run()
	if cmd.ProcessState == nil {
		s.t.Fatal(err)
	}
	r := result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	all := r.stdout + r.stderr
	steers := func(r rune) bool {
		return r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control)
	}
	if !utf8.ValidString(all) || strings.ContainsFunc(all, steers) {
		s.t.Errorf("belfry %q printed control characters: %q", args, all)
	}
	return r
}

// ok returns the standard output of a command that must succeed.
func (s shell) ok(args ...string) string {
	s.t.Helper()
	r := s.run("", args...)
	if r.code != 0 {
		s.t.Fatalf("belfry %q exited with %d: %s", args, r.code, r.stderr)
	}
	return r.stdout
}

// fails returns the standard error of a command that must fail, and checks that it names the cause.
func (s shell) fails(cause string, args ...string) string {
	s.t.Helper()
	r := s.run("", args...)
	if r.code != 1 {
		s.t.Errorf("belfry %q exited with %d, want 1: %s%s", args, r.code, r.stdout, r.stderr)
	}
	contains(s.t, r.stderr, cause)
	return r.stderr
}

func decode[T any](s shell, args ...string) (value T) {
	s.t.Helper()
	must(s.t, json.Unmarshal([]byte(s.ok(append(args, "--json")...)), &value))
	return value
}

// process is a command that is still running.
type process struct {
	t *testing.T
	*exec.Cmd
	input  io.WriteCloser
	output *bufio.Scanner // of both standard output and standard error
}

func (s shell) start(args ...string) *process {
	s.t.Helper()
	cmd := s.command(args...)
	input, err := cmd.StdinPipe()
	must(s.t, err)
	output, err := cmd.StdoutPipe()
	must(s.t, err)
	cmd.Stderr = cmd.Stdout
	must(s.t, cmd.Start())
	s.t.Cleanup(func() {
		_ = cmd.Process.Kill() // it has usually ended
		_ = cmd.Wait()
	})
	return &process{s.t, cmd, input, bufio.NewScanner(output)}
}

// await returns the next line that has text.
func (p *process) await(text string) string {
	p.t.Helper()
	var seen []string
	for p.output.Scan() {
		if strings.Contains(p.output.Text(), text) {
			return p.output.Text()
		}
		seen = append(seen, p.output.Text())
	}
	p.t.Fatalf("the command ended without printing %q: %q", text, seen)
	return ""
}

func (p *process) exitCode() int {
	_ = p.Wait() // the code says all
	return p.ProcessState.ExitCode()
}
