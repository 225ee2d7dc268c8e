package main

import (
	"context"
	"encoding/json"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// asynqQueue is Asynq on a Redis that syncs every write. It has only plain tasks, and deletes each
// once it has completed, which is its default and its fastest.
type asynqQueue struct {
	setup  setup
	redis  *redis.Client
	client *asynq.Client
	server *asynq.Server // nil until the start
}

func openAsynq(addr string, s setup) queue {
	// With a connection for each caller, Redis can put all their writes in one sync.
	client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: 128})
	return &asynqQueue{setup: s, redis: client, client: asynq.NewClientFromRedisClient(client)}
}

func (q *asynqQueue) submit(j job) {
	must(q.client.Enqueue(asynq.NewTask(kindName(0), must(json.Marshal(j)))))
}

func (q *asynqQueue) submitAll(jobs []job) {
	callEach(len(jobs), 128, func(i int) { q.submit(jobs[i]) })
}

func (q *asynqQueue) start(handle func(job) error) {
	q.server = asynq.NewServerFromRedisClient(q.redis, asynq.Config{
		Concurrency: q.setup.slots(), TaskCheckInterval: 5 * time.Millisecond, LogLevel: asynq.FatalLevel,
	})
	check(q.server.Start(asynq.HandlerFunc(func(_ context.Context, t *asynq.Task) error {
		var j job
		check(json.Unmarshal(t.Payload(), &j))
		return handle(j)
	})))
}

func (q *asynqQueue) stored() int { return q.info().Size + q.completed() }

func (q *asynqQueue) completed() int {
	info := q.info()
	return info.ProcessedTotal - info.FailedTotal
}

func (q *asynqQueue) info() *asynq.QueueInfo {
	inspector := asynq.NewInspectorFromRedisClient(q.redis)
	if len(must(inspector.Queues())) == 0 {
		return &asynq.QueueInfo{}
	}
	return must(inspector.GetQueueInfo(queueName(0)))
}

func (q *asynqQueue) close() {
	if q.server != nil {
		q.server.Shutdown()
	}
	check(q.redis.Close())
}
