package testserver

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	packetBytes     = 32 << 10
	packetsInFlight = 256 // for each connection: 8 MiB, which is what a TCP window may grow to

	// A connection may book the link this far ahead, so that a timer which fires late wastes no
	// bandwidth. It is also about how long a large transfer holds up a small one.
	maxBacklog = 3 * time.Millisecond
)

// link is one direction of a proxy's network. It sends one packet at a time, at its bandwidth, and
// each arrives a fixed delay later.
type link struct {
	delivered atomic.Int64 // bytes

	mu             sync.Mutex
	delay          time.Duration
	bytesPerSecond int
	freeAt         time.Time // when the packets booked so far have been sent
}

type packet struct {
	data      []byte
	arrivesAt time.Time
}

func (l *link) set(delay time.Duration, bytesPerSecond int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.delay, l.bytesPerSecond = delay, bytesPerSecond
}

// book finds a turn for n bytes, and returns when they have been sent and when they arrive.
func (l *link) book(n int) (sentAt, arrivesAt time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	sentAt = time.Now()
	if l.bytesPerSecond > 0 {
		if l.freeAt.After(sentAt) {
			sentAt = l.freeAt
		}
		sentAt = sentAt.Add(time.Duration(n) * time.Second / time.Duration(l.bytesPerSecond))
		l.freeAt = sentAt
	}
	return sentAt, sentAt.Add(l.delay)
}

// carry forwards one connection's bytes until it ends, and all that was read has arrived. Once
// drops has reported true for a packet, nothing more gets through.
func (l *link) carry(ctx context.Context, to, from net.Conn, drops func() bool) {
	inFlight := make(chan packet, packetsInFlight)
	var delivering sync.WaitGroup
	delivering.Go(func() { l.deliver(ctx, to, from, inFlight) })
	defer delivering.Wait()
	defer close(inFlight)

	buf := make([]byte, packetBytes)
	silent := false
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		silent = silent || drops()
		if silent {
			continue
		}
		sentAt, arrivesAt := l.book(n)
		inFlight <- packet{data: bytes.Clone(buf[:n]), arrivesAt: arrivesAt}
		time.Sleep(time.Until(sentAt) - maxBacklog)
	}
}

func (l *link) deliver(ctx context.Context, to, from net.Conn, inFlight <-chan packet) {
	for p := range inFlight {
		if ctx.Err() != nil {
			continue
		}
		sleepUntil(p.arrivesAt)
		n, err := to.Write(p.data)
		l.delivered.Add(int64(n))
		if err != nil {
			from.Close() // which ends carry
		}
	}
}
