// Package testserver runs real PostgreSQL, PgBouncer and Redis servers on loopback ports, for tests
// and benchmarks, and a proxy that breaks the connections to them.
package testserver

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// ErrNotInstalled means that a server's program was not found.
var ErrNotInstalled = errors.New("not installed")

// Check ends the test if a server did not start. A program that is not installed skips it, unless
// BELFRY_REQUIRE_SERVERS is set.
func Check(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrNotInstalled) && os.Getenv("BELFRY_REQUIRE_SERVERS") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Server is one server process with a folder of its own. Both go when it is closed, or when this
// process dies. Its methods are for one goroutine at a time.
type Server struct {
	Addr string // host and port, the same after a restart

	dir   string
	ports []io.Closer
	argv  []string
	crash string // the name of the signal that ends it without a clean shutdown
	ready func() error

	process  *os.Process // nil while it is down
	watchdog *exec.Cmd
	leash    io.WriteCloser // the watchdog's input
	exited   chan struct{}
}

func newServer(crash string) (*Server, error) {
	dir, err := os.MkdirTemp("", "belfry-server-")
	if err != nil {
		return nil, err
	}
	s := &Server{dir: dir, crash: crash}
	port, err := s.reservePort()
	s.Addr = net.JoinHostPort("127.0.0.1", port)
	return s.orClose(errors.Join(err, handOver(dir)))
}

func (s *Server) orClose(err error) (*Server, error) {
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// reservePort picks a port below the range that outgoing connections use. Holding the UDP port of
// the same number keeps other test binaries off it, even while the server is down.
func (s *Server) reservePort() (port string, err error) {
	for range 100 {
		port = strconv.Itoa(10_000 + rand.N(20_000))
		var udp, tcp io.Closer
		udp, err = net.ListenPacket("udp", "127.0.0.1:"+port)
		if err != nil {
			continue
		}
		s.ports = append(s.ports, udp)
		tcp, err = net.Listen("tcp", "127.0.0.1:"+port)
		if err == nil {
			return port, tcp.Close()
		}
	}
	return "", err
}

func (s *Server) port() string {
	_, port, _ := net.SplitHostPort(s.Addr)
	return port
}

var signals = map[string]os.Signal{"KILL": syscall.SIGKILL, "QUIT": syscall.SIGQUIT}

// watch is the watchdog's script. A line of input dismisses it; the end of its input means that
// this process has died.
const watch = `read -r _ || { kill -s "$0" "$1"; sleep 2; rm -rf "$2"; }`

// Start starts a server that was killed, on the data that it left, and waits until it answers.
func (s *Server) Start() error {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command(s.argv...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // it only ever ends by a signal or a failure, which the log shows
		close(exited)
	}()

	s.watchdog = exec.Command("sh", "-c", watch, s.crash, strconv.Itoa(cmd.Process.Pid), s.dir)
	detach(s.watchdog)
	s.leash, err = s.watchdog.StdinPipe()
	if err == nil {
		err = s.watchdog.Start()
	}
	if err != nil {
		return errors.Join(err, cmd.Process.Kill())
	}
	s.process, s.exited = cmd.Process, exited

	if err := await(exited, s.ready); err != nil {
		s.Kill()
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%s did not start: %w\n%s", s.argv[0], err, text)
	}
	return nil
}

// Kill ends the server as a crash would. It does nothing to a server that is down.
func (s *Server) Kill() {
	if s.process == nil {
		return
	}
	_ = s.process.Signal(signals[s.crash]) // fails only if it has exited
	<-s.exited
	_, _ = io.WriteString(s.leash, "\n")
	_ = s.watchdog.Wait()
	s.process = nil
}

// Restart kills the server and starts it again.
func (s *Server) Restart() error {
	s.Kill()
	return s.Start()
}

// Close kills the server and deletes its data.
func (s *Server) Close() {
	s.Kill()
	for _, port := range s.ports {
		port.Close()
	}
	os.RemoveAll(s.dir)
}

func (s *Server) command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = s.dir
	dropRoot(cmd)
	return cmd
}

// await polls until ready succeeds, for at most a minute.
func await(exited <-chan struct{}, ready func() error) error {
	timeout := time.After(time.Minute)
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-exited:
			return errors.New("it exited")
		case <-timeout:
			return err
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// find looks for a program on PATH, and then where Debian keeps it.
func find(program, debianPackage, debianDirs string) (string, error) {
	path, _ := exec.LookPath(program)
	if matches, _ := filepath.Glob(filepath.Join(debianDirs, program)); len(matches) > 0 {
		path = cmp.Or(path, matches[len(matches)-1])
	}
	if path == "" {
		return "", fmt.Errorf("%s is %w: run scripts/test, or apt-get install %s", program, ErrNotInstalled, debianPackage)
	}
	return filepath.Abs(path)
}
