package testserver

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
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

// Proxy forwards loopback connections to one server, and breaks them on demand.
type Proxy struct {
	Addr string

	target   string
	listener net.Listener
	fault    atomic.Int32
	running  sync.WaitGroup

	mu  sync.Mutex
	era context.Context // ends at the next Cut
	cut context.CancelFunc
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
		p.mu.Lock()
		era := p.era
		p.mu.Unlock()
		p.running.Go(func() { p.serve(era, client) })
	}
}

func (p *Proxy) serve(era context.Context, client net.Conn) {
	defer client.Close()
	defer context.AfterFunc(era, func() { client.Close() })()
	// The server must not see this one: PostgreSQL puts off a shutdown for a caller that is silent.
	if Fault(p.fault.Load()) == BlackHole {
		_, _ = io.Copy(io.Discard, client)
		return
	}
	server, err := new(net.Dialer).DialContext(era, "tcp", p.target)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, hangUp := context.WithCancel(era)
	defer hangUp()
	p.running.Go(func() {
		p.forward(server, client, func(f Fault) bool { return f == BlackHole })
		hangUp()
	})
	p.running.Go(func() {
		p.forward(client, server, func(f Fault) bool { return f != NoFault })
		hangUp()
	})
	<-ctx.Done()
}

func (p *Proxy) forward(to, from net.Conn, drops func(Fault) bool) {
	buf := make([]byte, 32<<10)
	for silent := false; ; {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		if silent = silent || drops(Fault(p.fault.Load())); silent {
			continue
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}
