package redisguard

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// send makes the calls in one pipeline. A server forgets its scripts when it restarts, and a
// pipeline does not load them by itself, so the calls that met such a server go again in full.
func send(ctx context.Context, client redis.UniversalClient, calls []call) []reply {
	var replies []reply
	var again []call
	for _, r := range pipeline(ctx, client, calls, script.EvalSha) {
		if redis.HasErrorPrefix(r.err, "NOSCRIPT") {
			again = append(again, r.call)
		} else {
			replies = append(replies, r)
		}
	}
	return append(replies, pipeline(ctx, client, again, script.Eval)...)
}

type evalFunc func(ctx context.Context, c redis.Scripter, keys []string, args ...any) *redis.Cmd

func pipeline(ctx context.Context, client redis.UniversalClient, calls []call, eval evalFunc) []reply {
	pipe := client.Pipeline()
	cmds := make([]*redis.Cmd, len(calls))
	for i, c := range calls {
		cmds[i] = eval(ctx, pipe, c.keys, c.args()...)
	}
	_, pipeErr := pipe.Exec(ctx)
	replies := make([]reply, len(calls))
	for i, c := range calls {
		values, _ := cmds[i].Val().([]any)
		replies[i] = reply{call: c, values: values}
		if len(values) != 1+len(c.keys) { // a failure to connect shows only in pipeErr
			replies[i].err = cmp.Or(cmds[i].Err(), pipeErr, errors.New("the script's reply is malformed"))
		}
	}
	return replies
}

// shardPatience is how long the shards of a cluster may lag behind the first to answer, beyond the
// time that one took.
const shardPatience = time.Second

var errSlowShard = errors.New("no answer from its shard of the cluster")

// sendByShard gives each shard a pipeline of its own, so that one which hangs fails only its own
// keys. A pipeline that is left behind ends by the client's ReadTimeout.
func sendByShard(ctx context.Context, cluster *redis.ClusterClient, calls []call) []reply {
	replies := make([]reply, len(calls)) // each call has one key, so first is its index
	shards := map[*redis.Client][]call{}
	for i, c := range calls {
		shard, err := cluster.MasterForKey(ctx, c.keys[0])
		if err != nil {
			return []reply{{err: err}}
		}
		shards[shard] = append(shards[shard], c)
		replies[i] = reply{call: c, err: errSlowShard}
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers, began := make(chan []reply, len(shards)), time.Now()
	for _, calls := range shards {
		go func() { answers <- send(ctx, cluster, calls) }() // through the cluster, which follows a moved slot
	}
	var patience <-chan time.Time
	for range len(shards) {
		select {
		case answer := <-answers:
			for _, r := range answer {
				replies[r.first] = r
			}
			if patience == nil && answer[0].err == nil {
				patience = time.After(shardPatience + time.Since(began))
			}
		case <-patience:
			cluster.ReloadState(ctx) // it may have been replaced, and cannot say so
			return replies
		case <-ctx.Done():
			return []reply{{err: ctx.Err()}}
		}
	}
	return replies
}
