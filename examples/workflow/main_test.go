package main

import (
	"os"
	"os/exec"
	"strings"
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

func TestBothWorkflowsOutliveTheirWorker(t *testing.T) {
	t.Setenv("BELFRY_EXAMPLE", "1")
	out, err := exec.Command(os.Args[0]).CombinedOutput()
	for _, want := range []string{
		"import ash    400 of 1000 chunks\nash is killed",
		"1000 of 1000 chunks",
		"250000 rows were imported, and the order was charged by ash, shipped by birch.",
	} {
		if err != nil || !strings.Contains(string(out), want) {
			t.Fatalf("got %v, and want output with %q:\n%s", err, want, out)
		}
	}
}
