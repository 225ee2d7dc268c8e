package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// Monday 31 May 2027 is Memorial Day, and 1 August is a Sunday.
func TestList(t *testing.T) {
	const want = `at 07:00 every day, America/New_York, on workdays only
  Fri 28 May 2027 07:00
  Tue 1 Jun 2027 07:00
  Wed 2 Jun 2027 07:00
at 09:00 on the 1st of every month, America/New_York, or on the workday after if that is a day off
  Tue 1 Jun 2027 09:00
  Thu 1 Jul 2027 09:00
  Mon 2 Aug 2027 09:00
at 18:00 on the last day of every month, America/New_York, or on the workday before if that is a day off
  Fri 28 May 2027 18:00
  Wed 30 Jun 2027 18:00
  Fri 30 Jul 2027 18:00
`
	var got strings.Builder
	list(&got, time.Date(2027, 5, 28, 0, 0, 0, 0, time.UTC))
	if got.String() != want {
		t.Errorf("got:\n%s\nwant:\n%s", &got, want)
	}
}

// The manual's other code is compiled without the holiday library, so this block is compiled here.
func TestTheManualQuotesThisProgram(t *testing.T) {
	_, recipe, _ := strings.Cut(read(t, "../../docs/calendars.md"), "```go businessdays\n")
	recipe, _, _ = strings.Cut(recipe, "```")
	if recipe == "" || !strings.Contains(strings.ReplaceAll(read(t, "main.go"), "\t", ""), recipe) {
		t.Errorf("main.go does not have:\n%s", recipe)
	}
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// go mod tidy takes in the tests of the packages that a program imports, so they count too.
func TestTheLibraryDoesNotNeedTheHolidays(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-test", "../..", "../../workload", "../../belfrytest").CombinedOutput()
	if err != nil || strings.Contains(string(out), "rickar") {
		t.Errorf("%v: %s", err, out)
	}
}
