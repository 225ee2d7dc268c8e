// Package redisguard is a [belfry.Guard] on Redis, as one server, behind Sentinel or as a cluster.
//
//	guard := redisguard.New(client, redisguard.Options{})
//	s, err := belfry.New(belfry.Options{Guard: guard}, schedules...)
//
// Exclusive schedules then run once across all the instances that share the server. It keeps no tasks.
//
// An occurrence is granted at most once only while Redis keeps the writes that it acknowledged. A
// failover to a replica that lags, a restart without "appendfsync always", a flush or an eviction
// can lose the latest claims, and then an occurrence may run again or beside its first run. The
// keys never expire, so any maxmemory-policy but the allkeys ones leaves them alone.
//
// In a cluster, a shard that hangs delays the calls to the others by about a second. Keep leases at
// five seconds or more, so that their claims and renewals outlast that.
package redisguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry"
)

// Options configures [New]. The zero value works.
type Options struct {
	// Prefix begins every key, so that services can share a server. The default is "belfry:", and a
	// schedule's key is the prefix, "guard:" and its name. If a plain client talks to a proxy for
	// a cluster, put a hash tag in it: "{belfry}:".
	Prefix string
}

// Guard keeps one key for each schedule. Its clock is that of the server which has the key.
type Guard struct {
	client redis.UniversalClient
	prefix string
	unfit  error // why the client cannot be used, or nil
}

// New returns a guard that uses client, which the caller still closes. It does no I/O.
//
// A client may repeat a command whose reply was lost. That is safe, since each write is conditional.
//
// A client that moves keys to another server when it cannot reach one, such as a [redis.Ring], is
// refused: every call fails with an error that says so.
func New(client redis.UniversalClient, o Options) *Guard {
	return &Guard{client: client, prefix: cmp.Or(o.Prefix, "belfry:") + "guard:", unfit: checkClient(client)}
}

// checkClient goes by methods, not types, so that it also knows a client that a user's type embeds,
// and MultiDBClient, which only later releases of go-redis have.
func checkClient(client redis.UniversalClient) error {
	const why = "when it cannot reach one, so two instances could each be granted the same run: " +
		"use a client for one server, for Sentinel or for a cluster"
	switch client.(type) {
	case nil:
		return errors.New("belfry/redisguard: the client is nil")
	case interface{ SetAddrs(map[string]string) }:
		return errors.New("belfry/redisguard: a redis.Ring moves keys to another server " + why)
	case interface{ ActiveDatabaseID() int }:
		return errors.New("belfry/redisguard: a redis.MultiDBClient moves keys to another database " + why)
	}
	return nil
}

// String names the guard in the probe.
func (g *Guard) String() string { return "redis, keys " + g.prefix + "*" }

// Load implements [belfry.Guard].
func (g *Guard) Load(ctx context.Context, names []string) ([]belfry.GuardRecord, error) {
	keys := make([]string, len(names))
	for i, name := range names {
		keys[i] = g.prefix + name
	}
	return g.do(ctx, keys, nil)
}

// Swap implements [belfry.Guard].
func (g *Guard) Swap(ctx context.Context, writes []belfry.GuardWrite) ([]belfry.GuardRecord, error) {
	keys := make([]string, len(writes))
	for i, w := range writes {
		keys[i] = g.prefix + w.Name
	}
	return g.do(ctx, keys, writes)
}

// keysPerCall bounds how long one script keeps the server from its other clients.
const keysPerCall = 250

func (g *Guard) do(ctx context.Context, keys []string, writes []belfry.GuardWrite) ([]belfry.GuardRecord, error) {
	if g.unfit != nil {
		return nil, g.unfit
	}
	var replies []reply
	switch client := g.client.(type) {
	case *redis.Client:
		replies = send(ctx, client, split(keys, writes, keysPerCall))
	case *redis.ClusterClient: // a script's keys must share a slot
		replies = sendByShard(ctx, client, split(keys, writes, 1))
	default:
		replies = send(ctx, client, split(keys, writes, 1))
	}
	if len(replies) > 0 && !slices.ContainsFunc(replies, func(r reply) bool { return r.err == nil }) {
		return nil, fmt.Errorf("belfry/redisguard: %w", replies[0].err)
	}
	records := make([]belfry.GuardRecord, len(keys))
	for _, r := range replies {
		r.decode(records[r.first:])
	}
	return records, nil
}
