//go:build unix

package faulttest

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/testserver"
)

// Skews are how wrong the clocks of a fleet's four members are.
var Skews = []time.Duration{-7 * time.Minute, 0, 90 * time.Second, 365 * 24 * time.Hour}

// SkewedClock returns the real clock, set wrong by skew.
func SkewedClock(skew time.Duration) clockwork.Clock { return skewed{clockwork.NewRealClock(), skew} }

type skewed struct {
	clockwork.Clock
	skew time.Duration
}

func (c skewed) Now() time.Time                  { return time.Now().Add(c.skew) }
func (c skewed) Since(t time.Time) time.Duration { return c.Now().Sub(t) }
func (c skewed) Until(t time.Time) time.Duration { return t.Sub(c.Now()) }

// Fleet is one process for each of Skews, each with its own proxies in front of the store.
type Fleet struct {
	// SpareFirst passes the first member's kills and deploys to the second, so that it grows old.
	SpareFirst bool

	t       testing.TB
	store   *Store
	start   func(member int, store Address) *Process
	members []*member
	counts  map[string]int // of the faults so far
}

type member struct {
	*Process
	index   int
	address Address
	proxies []*testserver.Proxy
}

// StartFleet calls start for each member, now and whenever one has been killed. The store may be
// unreachable at that moment.
func StartFleet(t testing.TB, store *Store, start func(member int, store Address) *Process) *Fleet {
	f := &Fleet{t: t, store: store, start: start, counts: map[string]int{}}
	for i := range Skews {
		m := &member{index: i, address: store.Address}
		m.address.Via = map[string]string{}
		for _, addr := range store.Addrs {
			proxy := must(testserver.StartProxy(addr))
			t.Cleanup(proxy.Close)
			m.proxies, m.address.Via[addr] = append(m.proxies, proxy), proxy.Addr
		}
		m.Process = start(i, m.address)
		f.members = append(f.members, m)
	}
	return f
}

// MoveAway puts a member at a distance from the store's servers, if it has any: see [testserver.Proxy.SetLink].
func (f *Fleet) MoveAway(member int, roundTrip time.Duration, bytesPerSecond int) {
	for _, p := range f.members[member].proxies {
		p.SetLink(roundTrip, bytesPerSecond)
	}
}

// Stop stops every member gracefully.
func (f *Fleet) Stop() {
	for _, m := range f.members {
		m.stdin.Close()
	}
	for _, m := range f.members {
		m.wait()
	}
}

// fault begins to do harm, and returns what ends it, or nil if it is over at once.
type fault struct {
	name  string
	begin func(*member, *rand.Rand) (end func())
}

func (f *Fleet) faults() []fault {
	faults := []fault{{"kill", f.kill}, {"freeze", freeze}, {"deploy", f.deploy}}
	if f.store.Kind == SQLite { // it has neither a server nor connections
		return append(faults, fault{"kill all", f.killAll}, fault{"lock file", f.lockFile})
	}
	return append(faults, fault{"restart store", f.restartStore}, fault{"cut", cut},
		fault{"black hole", breaking(testserver.BlackHole)}, fault{"drop replies", breaking(testserver.DropReplies)})
}

// Torment applies every kind of fault once, in a random order, each to the member that victim
// names. The faults that last do so for longer than lease, and sometimes two overlap.
func (f *Fleet) Torment(rng *rand.Rand, lease time.Duration, victim func() int) {
	faults := f.faults()
	rng.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for len(faults) > 0 {
		n := min(len(faults), 1+rng.IntN(4)/3)
		var ends []func()
		first := victim()
		for i, fault := range faults[:n] {
			f.counts[fault.name]++
			if end := fault.begin(f.members[(first+i)%len(f.members)], rng); end != nil {
				ends = append(ends, end)
			}
		}
		faults = faults[n:]
		if len(ends) > 0 {
			time.Sleep(lease*3/2 + time.Duration(rng.Int64N(int64(lease/2))))
		}
		for _, end := range ends {
			end()
		}
		time.Sleep(lease/4 + time.Duration(rng.Int64N(int64(lease/2))))
	}
}

// String counts the faults so far.
func (f *Fleet) String() string {
	var counts []string
	for _, fault := range f.faults() {
		counts = append(counts, fmt.Sprintf("%s %d", fault.name, f.counts[fault.name]))
	}
	return strings.Join(counts, ", ")
}

func (f *Fleet) mortal(m *member) *member {
	if f.SpareFirst && m.index == 0 {
		return f.members[1]
	}
	return m
}

func (f *Fleet) kill(m *member, _ *rand.Rand) func() {
	m = f.mortal(m)
	m.Kill()
	m.Process = f.start(m.index, m.address)
	return nil
}

func (f *Fleet) deploy(m *member, _ *rand.Rand) func() {
	m = f.mortal(m)
	m.Stop()
	m.Process = f.start(m.index, m.address)
	return nil
}

// killAll leaves the file's log for the next process to recover.
func (f *Fleet) killAll(*member, *rand.Rand) func() {
	f.Outage(0)
	return nil
}

// Outage kills every member that is not spared, and starts them again after d.
func (f *Fleet) Outage(d time.Duration) {
	victims := f.members
	if f.SpareFirst {
		victims = victims[1:]
	}
	for _, m := range victims {
		m.Kill()
	}
	time.Sleep(d)
	for _, m := range victims {
		m.Process = f.start(m.index, m.address)
	}
}

func freeze(m *member, _ *rand.Rand) func() {
	m.Freeze()
	return m.Thaw
}

func (f *Fleet) restartStore(_ *member, rng *rand.Rand) func() {
	testserver.Check(f.t, f.store.Servers[rng.IntN(len(f.store.Servers))].Restart())
	return nil
}

// lockFile takes the write lock, unless a frozen member has it, which does the same harm.
func (f *Fleet) lockFile(*member, *rand.Rand) func() {
	db := must(sql.Open("sqlite", f.store.Path+"?_txlock=immediate&_pragma=busy_timeout(1000)"))
	tx, err := db.Begin()
	return func() {
		if err == nil {
			_ = tx.Rollback()
		}
		db.Close()
	}
}

func cut(m *member, rng *rand.Rand) func() {
	for range 10 { // so that some cut meets a call in flight
		for _, p := range m.proxies {
			p.Cut()
		}
		time.Sleep(time.Duration(rng.IntN(40)) * time.Millisecond)
	}
	return nil
}

func breaking(how testserver.Fault) func(*member, *rand.Rand) func() {
	return func(m *member, rng *rand.Rand) func() {
		broken := m.proxies[rng.IntN(len(m.proxies)):]
		for _, p := range broken {
			p.Set(how)
		}
		return func() {
			for _, p := range broken {
				p.Set(testserver.NoFault)
			}
		}
	}
}
