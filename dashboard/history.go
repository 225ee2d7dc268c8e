package dashboard

import (
	"context"
	"sync"
	"time"

	"github.com/belfry-go/belfry"
)

// historyCache saves reading the runs of each schedule on a page at each refresh.
type historyCache struct {
	mu     sync.Mutex
	byName map[string]cachedHistory
}

type cachedHistory struct {
	last time.Time // when the newest run ended
	runs []belfry.RunRecord
}

type readRuns func(ctx context.Context, name string, limit int) ([]belfry.RunRecord, error)

// recent returns a schedule's last few runs, newest first. last is when the newest ended.
func (c *historyCache) recent(ctx context.Context, read readRuns, name string, last time.Time) ([]belfry.RunRecord, error) {
	c.mu.Lock()
	cached, ok := c.byName[name]
	c.mu.Unlock()
	if ok && cached.last.Equal(last) {
		return cached.runs, nil
	}
	runs, err := read(ctx, name, stripLength)
	if err != nil {
		return nil, err
	}

	const most = 2000
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byName == nil || len(c.byName) >= most {
		c.byName = map[string]cachedHistory{}
	}
	c.byName[name] = cachedHistory{last, runs}
	return runs, nil
}
