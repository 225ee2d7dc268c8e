package testserver

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// SentinelName is the name under which a Sentinel knows its primary.
const SentinelName = "main"

// StartRedisReplica starts a replica of a Redis server, and waits until it has caught up.
func StartRedisReplica(primary *Server) (*Server, error) {
	// By default a primary waits five seconds for more replicas before it sends its data.
	if err := primary.askRedis("CONFIG SET repl-diskless-sync-delay 0", "OK"); err != nil {
		return nil, err
	}
	s, err := newRedis([]string{"--replicaof", "127.0.0.1", primary.port()})
	if err != nil {
		return nil, err
	}
	if err := s.Start(); err != nil {
		return s.orClose(err)
	}
	return s.orClose(await(s.exited, func() error { return s.askRedis("INFO replication", "master_link_status:up") }))
}

// StartSentinel starts one Sentinel for a primary that has a replica, and waits until it knows of
// both. It promotes the replica when the primary has been silent for a second.
func StartSentinel(primary *Server) (*Server, error) {
	s, err := newRedis(nil)
	if err != nil {
		return nil, err
	}
	config := fmt.Sprintf(`sentinel monitor %[1]s 127.0.0.1 %[2]s 1
sentinel down-after-milliseconds %[1]s 1000
sentinel failover-timeout %[1]s 3000
`, SentinelName, primary.port())
	path := filepath.Join(s.dir, "sentinel.conf")
	if err := os.WriteFile(path, []byte(config), 0o644); err != nil {
		return s.orClose(err)
	}
	if err := handOver(path); err != nil { // Sentinel keeps its state in the file
		return s.orClose(err)
	}
	s.argv = slices.Concat(s.argv[:1], []string{path, "--sentinel", "--bind", "127.0.0.1", "--port", s.port()})
	s.ready = func() error { return s.askRedis("SENTINEL REPLICAS "+SentinelName, "master-link-status\r\n$2\r\nok") }
	return s.orClose(s.Start())
}
