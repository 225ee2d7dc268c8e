package testserver

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Fault is what a [Proxy] does to traffic.
type Fault int32

// A connection that has lost bytes to a fault stays silent in that direction for good, as after a
// firewall has forgotten it. Only new and idle connections work once the fault is lifted.
const (
	NoFault     Fault = iota
	BlackHole         // nothing gets through, and nobody is told
	DropReplies       // requests are carried out, but their replies are lost
)

// Proxy forwards loopback connections to one server, and slows or breaks them on demand.
type Proxy struct {
	Addr string

	listener net.Listener
	fault    atomic.Int32
	running  sync.WaitGroup

	toServer, toClient link
	opened             atomic.Int64

	mu     sync.Mutex
	target string
	era    context.Context // ends at the next Cut
	cut    context.CancelFunc
}

// StartProxy returns a proxy for the server at target.
func StartProxy(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{Addr: listener.Addr().String(), target: target, listener: listener}
	p.era, p.cut = context.WithCancel(context.Background())
	p.running.Go(p.accept)
	return p, nil
}

// Set applies a fault to all connections, present and future, until the next Set.
func (p *Proxy) Set(f Fault) { p.fault.Store(int32(f)) }

// SetLink puts the server at a distance. Every round trip takes that much longer, and each
// direction carries at most bytesPerSecond, which the connections share. Zero lifts either limit.
func (p *Proxy) SetLink(roundTrip time.Duration, bytesPerSecond int) {
	p.toServer.set(roundTrip/2, bytesPerSecond)
	p.toClient.set(roundTrip/2, bytesPerSecond)
}

// Traffic is what has gone through a [Proxy].
type Traffic struct {
	Connections        int64 // opened by clients, including those for PostgreSQL's cancel requests
	ToServer, ToClient int64 // bytes delivered
}

// Traffic returns the totals since the proxy started.
func (p *Proxy) Traffic() Traffic {
	return Traffic{Connections: p.opened.Load(), ToServer: p.toServer.delivered.Load(), ToClient: p.toClient.delivered.Load()}
}

// Redirect sends new connections to another server, as a change in DNS does. Open ones stay.
func (p *Proxy) Redirect(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Cut closes the connections that are open now.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut()
	p.era, p.cut = context.WithCancel(context.Background())
}

// Close stops the proxy, and closes its connections.
func (p *Proxy) Close() {
	p.listener.Close()
	p.mu.Lock()
	p.cut()
	p.mu.Unlock()
	p.running.Wait()
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.opened.Add(1)
		p.mu.Lock()
		era, target := p.era, p.target
		p.mu.Unlock()
		p.running.Go(func() { p.serve(era, client, target) })
	}
}

func (p *Proxy) serve(era context.Context, client net.Conn, target string) {
	defer client.Close()
	defer context.AfterFunc(era, func() { client.Close() })()
	// The server must not see this one: PostgreSQL puts off a shutdown for a caller that is silent.
	if Fault(p.fault.Load()) == BlackHole {
		_, _ = io.Copy(io.Discard, client)
		return
	}
	server, err := new(net.Dialer).DialContext(era, "tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, hangUp := context.WithCancel(era)
	defer hangUp()
	p.running.Go(func() {
		p.toServer.carry(ctx, server, client, func() bool { return Fault(p.fault.Load()) == BlackHole })
		hangUp()
	})
	p.running.Go(func() {
		p.toClient.carry(ctx, client, server, func() bool { return Fault(p.fault.Load()) != NoFault })
		hangUp()
	})
	<-ctx.Done()
}
