package doctest_test

import (
	"os/exec"
	"regexp"
	"testing"
)

// go mod tidy takes in the tests of the packages that a program imports, so they count too.
func TestTheRootBringsNoDriver(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-test", "../..", "../../workload", "../../belfrytest").CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if driver := regexp.MustCompile(`.*(jackc|modernc|go-redis).*`).Find(out); driver != nil {
		t.Errorf("it depends on %s", driver)
	}
}
