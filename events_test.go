package belfry_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/belfry-go/belfry"
)

// The manual is where users take names and levels from, so it pins them.
func TestEveryEventIsAsDocumented(t *testing.T) {
	page, err := os.ReadFile("docs/observability.md")
	must(t, err)
	for kind := belfry.EventStarted; kind.String() != ""; kind++ {
		row := fmt.Sprintf("| `%v` | %v |", kind, kind.Level())
		equal(t, row+" is there", strings.Contains(strings.ToLower(string(page)), strings.ToLower(row)), true)
	}
}
