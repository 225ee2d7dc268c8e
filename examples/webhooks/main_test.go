package main

import (
	"os"
	"os/exec"
	"regexp"
	"testing"
)

// TestMain lets the test binary stand in for the program.
func TestMain(m *testing.M) {
	if os.Getenv("BELFRY_EXAMPLE") != "" {
		main()
		return
	}
	m.Run()
}

var wanted = regexp.MustCompile(`(?s)globex +event 2: 429.*

acme received 1 2 3 4 5 6
globex received 1 2 3 4 5 6
initech received 1 2 3 4 5 6
At most [12] were in flight at once.
$`)

func TestEventsArriveInOrderAndWithinTheLimit(t *testing.T) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), "BELFRY_EXAMPLE=1")
	out, err := cmd.CombinedOutput()
	if err != nil || !wanted.Match(out) {
		t.Errorf("%v\n%s", err, out)
	}
}
