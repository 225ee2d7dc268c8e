//go:build unix

package main

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// TestMain lets the tests run this binary as the service.
func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_SERVICE") != "" {
		main()
		return
	}
	m.Run()
}

// process is the service, running in a folder that has its service.toml.
type process struct {
	t        *testing.T
	cmd      *exec.Cmd
	log, url string
}

func start(t *testing.T, dir string, args ...string) *process {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	log, err := os.CreateTemp(dir, "log")
	must(t, err)
	defer log.Close()
	p := &process{t: t, cmd: exec.CommandContext(t.Context(), self, args...), log: log.Name()}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stderr = dir, append(os.Environ(), "BE_THE_SERVICE=1"), log
	must(t, p.cmd.Start())
	t.Cleanup(func() { _ = p.cmd.Wait() }) // the test's context has killed it, unless it had ended

	p.await(p.output, "/belfry/")
	p.url = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(p.output())
	p.await(p.page("/readyz"), "ok")
	return p
}

// terminate sends SIGTERM, and expects a clean exit.
func (p *process) terminate() {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
	if err := p.cmd.Wait(); err != nil {
		p.t.Fatalf("%v\n%s", err, p.output())
	}
}

func (p *process) output() string { return read(p.t, p.log) }

// page returns a function that fetches a path.
func (p *process) page(path string) func() string {
	return func() string {
		response, err := http.Get(p.url + path)
		must(p.t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		must(p.t, err)
		return string(body)
	}
}

// expect makes a request, and checks the status and a part of the answer.
func (p *process) expect(method, path, body string, status int, part string) {
	p.t.Helper()
	request, err := http.NewRequestWithContext(p.t.Context(), method, p.url+path, strings.NewReader(body))
	must(p.t, err)
	response, err := http.DefaultClient.Do(request)
	must(p.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(p.t, err)
	if response.StatusCode != status || !strings.Contains(string(answer), part) {
		p.t.Fatalf("%s %s: got %s %s, want %d with %q", method, path, response.Status, answer, status, part)
	}
}

// await waits until the text has had each of the parts, and returns it as it was last.
func (p *process) await(text func() string, parts ...string) (got string) {
	p.t.Helper()
	deadline := time.Now().Add(time.Minute)
	for _, part := range parts {
		for got = text(); !strings.Contains(got, part); got = text() {
			if time.Now().After(deadline) {
				p.t.Fatalf("no %q in:\n%s\nThe service logged:\n%s", part, got, p.output())
			}
			time.Sleep(25 * time.Millisecond)
		}
	}
	return got
}

func configure(t *testing.T, dir, text string) (path string) {
	t.Helper()
	path = filepath.Join(dir, "service.toml")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
