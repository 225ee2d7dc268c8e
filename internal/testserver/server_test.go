package testserver

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"
)

func TestServerDiesWithItsOwner(t *testing.T) {
	if os.Getenv("BELFRY_TEST_OWNER") != "" {
		s, err := StartRedis()
		Check(t, err)
		fmt.Println(s.Addr, s.dir)
		_, _ = io.ReadAll(os.Stdin)
		return
	}
	_, err := find("redis-server", "redis-server", "/usr/bin")
	Check(t, err)
	owner := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	owner.Env = append(os.Environ(), "BELFRY_TEST_OWNER=1")
	_, inErr := owner.StdinPipe()
	out, outErr := owner.StdoutPipe()
	Check(t, errors.Join(inErr, outErr, owner.Start()))
	var s Server
	_, err = fmt.Fscan(bufio.NewReader(out), &s.Addr, &s.dir)
	Check(t, err)
	Check(t, errors.Join(s.askRedis("PING", "PONG"), owner.Process.Kill()))
	_ = owner.Wait()

	Check(t, await(nil, func() error {
		if _, err := os.Stat(s.dir); err == nil || s.askRedis("PING", "PONG") == nil {
			return errors.New("the server or its folder is still there")
		}
		return nil
	}))
}

func TestProxyFaults(t *testing.T) {
	s, err := StartRedis()
	Check(t, err)
	defer s.Close()
	p, err := StartProxy(s.Addr)
	Check(t, err)
	defer p.Close()

	// send returns the connection, and the error of waiting that long for a reply.
	send := func(command string, wait time.Duration) (net.Conn, error) {
		conn, err := net.Dial("tcp", p.Addr)
		Check(t, err)
		t.Cleanup(func() { conn.Close() })
		_, err = io.WriteString(conn, command+"\r\n")
		Check(t, errors.Join(err, conn.SetDeadline(time.Now().Add(wait))))
		_, err = conn.Read(make([]byte, 100))
		return conn, err
	}
	conn, err := send("PING", time.Minute)
	Check(t, err)
	p.Cut()
	if _, err := conn.Read(make([]byte, 1)); err == nil || os.IsTimeout(err) {
		t.Errorf("reading after a cut: %v", err)
	}

	p.Set(DropReplies)
	if _, err := send("SET arrived yes", 50*time.Millisecond); !os.IsTimeout(err) {
		t.Errorf("with replies dropped: %v", err)
	}
	Check(t, await(nil, func() error { return s.askRedis("GET arrived", "yes") }))

	p.Set(BlackHole)
	if _, err := send("SET lost yes", 50*time.Millisecond); !os.IsTimeout(err) {
		t.Errorf("in a black hole: %v", err)
	}
	Check(t, s.askRedis("EXISTS lost", ":0"))
}
