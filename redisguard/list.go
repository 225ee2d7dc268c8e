package redisguard

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

var escapeGlob = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// List implements [belfry.GuardLister]. It uses SCAN, on every master of a cluster, so its time grows
// with all the keys in the database.
func (g *Guard) List(ctx context.Context) ([]string, error) {
	if g.unfit != nil {
		return nil, g.unfit
	}
	var mu sync.Mutex
	var names []string
	scan := func(ctx context.Context, server redis.Cmdable) error {
		const keysPerScan = 1000
		pattern := escapeGlob.Replace(g.prefix) + "[^\x01]*" // the name of a page of history begins with \x01
		keys := server.Scan(ctx, 0, pattern, keysPerScan).Iterator()
		for keys.Next(ctx) {
			mu.Lock()
			names = append(names, strings.TrimPrefix(keys.Val(), g.prefix))
			mu.Unlock()
		}
		return keys.Err()
	}

	var err error
	if cluster, ok := g.client.(interface {
		ForEachMaster(context.Context, func(context.Context, *redis.Client) error) error
	}); ok {
		err = cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error { return scan(ctx, master) })
	} else {
		err = scan(ctx, g.client)
	}
	if err != nil {
		return nil, fmt.Errorf("belfry/redisguard: %w", err)
	}
	return names, nil
}
