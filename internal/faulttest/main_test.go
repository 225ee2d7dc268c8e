//go:build unix

package faulttest

import (
	"flag"
	"log/slog"
	"os"
	"testing"
)

var (
	seed = flag.Uint64("seed", 1, "chooses the faults")
	long = flag.Int("long", 0, "run the long form, for at least this many occurrences or tasks on each store")
	soak = flag.Duration("soak", 0, "run TestSoak, for this long")
)

var silent = slog.New(slog.DiscardHandler)

func TestMain(m *testing.M) {
	PlayRole()
	os.Exit(m.Run())
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t testing.TB, a Address) *Client {
	t.Helper()
	c, err := a.Connect(t.Context())
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}
