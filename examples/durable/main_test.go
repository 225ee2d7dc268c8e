package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/belfry-go/belfry/internal/testserver"
)

// TestMain lets the test binary stand in for the program.
func TestMain(m *testing.M) {
	if os.Getenv("BELFRY_EXAMPLE") != "" {
		main()
		return
	}
	m.Run()
}

func TestSQLite(t *testing.T) {
	t.Parallel()
	wantResumed(t)
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	server, err := testserver.StartPostgres()
	testserver.Check(t, err)
	defer server.Close()
	wantResumed(t, "-postgres", testserver.PostgresURL(server.Addr))
}

func wantResumed(t *testing.T, args ...string) {
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), "BELFRY_EXAMPLE=1")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	progress, summary, _ := strings.Cut(string(out), "\n\n")
	var total, ash, birch int
	_, err = fmt.Sscanf(summary, "%d pages: ash saved %d, and birch resumed from there and did %d.", &total, &ash, &birch)
	if err != nil || total != pages || ash < pages/3 || birch == 0 || ash+birch != pages || !strings.Contains(progress, "ash is killed") {
		t.Errorf("the output does not show a resumed task:\n%s", out)
	}
}
