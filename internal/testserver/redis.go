package testserver

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
)

// DurableRedis holds the arguments with which Redis keeps every write that it has acknowledged.
var DurableRedis = []string{"--appendonly", "yes", "--appendfsync", "always"}

// StartRedis starts an empty Redis server with the given arguments. Without any it keeps nothing
// on disk.
func StartRedis(args ...string) (*Server, error) {
	s, err := newRedis(args)
	if err != nil {
		return nil, err
	}
	return s.orClose(s.Start())
}

func newRedis(args []string) (*Server, error) {
	program, err := find("redis-server", "redis-server", "/usr/bin")
	if err != nil {
		return nil, err
	}
	s, err := newServer("KILL")
	if err != nil {
		return nil, err
	}
	s.argv = append([]string{program, "--bind", "127.0.0.1", "--port", s.port(), "--save", ""}, args...)
	s.ready = func() error { return s.askRedis("PING", "PONG") }
	return s, nil
}

// Cluster is the nodes of a Redis cluster.
type Cluster []*Server

// StartRedisCluster starts three primaries, each with the given arguments. While one is down the
// others go on serving their slots.
func StartRedisCluster(args ...string) (c Cluster, err error) {
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	const nodes, slots = 3, 16384
	for i := range nodes {
		s, err := newRedis(args)
		if err != nil {
			return c, err
		}
		c = append(c, s)
		bus, err := s.reservePort()
		if err != nil {
			return c, err
		}
		s.argv = append(s.argv, "--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-require-full-coverage", "no")
		if err := s.Start(); err != nil {
			return c, err
		}
		err = errors.Join(
			s.askRedis(fmt.Sprint("CLUSTER SET-CONFIG-EPOCH ", i+1), "OK"),
			s.askRedis(fmt.Sprintf("CLUSTER ADDSLOTSRANGE %d %d", i*slots/nodes, (i+1)*slots/nodes-1), "OK"))
		for _, earlier := range c[:i] {
			err = errors.Join(err, earlier.askRedis("CLUSTER MEET 127.0.0.1 "+s.port()+" "+bus, "OK"))
		}
		if err != nil {
			return c, err
		}
	}
	for _, s := range c {
		s.ready = func() error {
			return s.askRedis("CLUSTER INFO", fmt.Sprintf("cluster_state:ok\r\ncluster_slots_assigned:%d", slots))
		}
		if err := await(s.exited, s.ready); err != nil {
			return c, err
		}
	}
	return c, nil
}

// Addrs returns the nodes' addresses.
func (c Cluster) Addrs() []string {
	addrs := make([]string, len(c))
	for i, s := range c {
		addrs[i] = s.Addr
	}
	return addrs
}

// Close closes every node.
func (c Cluster) Close() {
	for _, s := range c {
		s.Close()
	}
}

// askRedis sends one command, and checks that the reply contains want. It does without a client
// library, whose pool would pause after each refused connection.
func (s *Server) askRedis(command, want string) error {
	conn, err := net.Dial("tcp", s.Addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	if _, err := io.WriteString(conn, command+"\r\n"); err != nil {
		return err
	}
	if err := conn.(*net.TCPConn).CloseWrite(); err != nil { // so that the server hangs up after its reply
		return err
	}
	reply, err := io.ReadAll(conn)
	if err == nil && (!strings.Contains(string(reply), want) || reply[0] == '-') {
		return fmt.Errorf("%s: Redis answered %q", command, reply)
	}
	return err
}
