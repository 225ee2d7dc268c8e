package testserver

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"sync"
	"testing"
	"time"
)

// startEcho returns a proxy for a server that sends back what it gets.
func startEcho(t testing.TB) *Proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	p, err := StartProxy(listener.Addr().String())
	Check(t, err)
	t.Cleanup(p.Close)
	return p
}

func dial(t testing.TB, p *Proxy) net.Conn {
	conn, err := net.Dial("tcp", p.Addr)
	Check(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func echo(t testing.TB, conn net.Conn, data []byte) {
	go func() { _, _ = conn.Write(data) }()
	got := make([]byte, len(data))
	if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, data) {
		t.Errorf("the bytes did not come back as they were: %v", err)
	}
}

// A busy machine can only make a link slower, so the test checks that it is never too fast.
func TestLinkIsSharedAndCounted(t *testing.T) {
	const conns, size, roundTrip, bytesPerSecond = 4, 250_000, 50 * time.Millisecond, 10_000_000
	p := startEcho(t)
	p.SetLink(roundTrip, bytesPerSecond)
	data := make([]byte, size)
	rand.Read(data)

	began := time.Now()
	var echoing sync.WaitGroup
	for range conns {
		conn := dial(t, p)
		echoing.Go(func() { echo(t, conn, data) })
	}
	echoing.Wait()
	if took, least := time.Since(began), roundTrip+conns*size*time.Second/bytesPerSecond; took < least {
		t.Errorf("the link allows no less than %v, and it took %v", least, took)
	}
	p.Close()
	if got, want := p.Traffic(), (Traffic{conns, conns * size, conns * size}); got != want {
		t.Errorf("the traffic is %+v, want %+v", got, want)
	}
}

// BenchmarkLink shows how close a link comes to its settings.
func BenchmarkLink(b *testing.B) {
	for _, c := range []struct {
		name                 string
		roundTrip            time.Duration
		bytesPerSecond, size int
	}{
		{"2ms", 2 * time.Millisecond, 0, 1},
		{"50ms", 50 * time.Millisecond, 0, 1},
		{"3.5MBps", 0, 3_500_000, 4 << 20},
		{"25MBps", 0, 25_000_000, 16 << 20},
	} {
		b.Run(c.name, func(b *testing.B) {
			p := startEcho(b)
			p.SetLink(c.roundTrip, c.bytesPerSecond)
			conn, data := dial(b, p), make([]byte, c.size)
			b.SetBytes(int64(c.size))
			for b.Loop() {
				echo(b, conn, data)
			}
		})
	}
}
