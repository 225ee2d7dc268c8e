package belfrytest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/belfry-go/belfry"
)

func (c guardCheck) list() {
	lister, ok := c.guard.(belfry.GuardLister)
	if !ok {
		c.t.Skip("the guard has no List method")
	}
	want := []string{"a", "A", "a ", "日本語", "*", "[a]", `back\slash`, "%", "{a}b", "guard:a"}
	for i := range 2500 { // more than a store would give in one page
		want = append(want, fmt.Sprint(i))
	}
	steps := []step{applied("deleted", 0, 1, "")}
	for _, name := range want {
		steps = append(steps, applied(name, 0, 1, ""))
	}
	c.swap(steps...)
	c.swap(applied("deleted", 1, 0, ""))

	names, err := lister.List(c.t.Context())
	var got []string
	for _, name := range names {
		if name, ours := strings.CutPrefix(name, c.prefix); ours {
			got = append(got, name)
		}
	}
	slices.Sort(want)
	slices.Sort(got)
	got = slices.Compact(got)
	if err != nil || !slices.Equal(got, want) {
		c.t.Fatalf("List gave %d of this test's names, want %d; error %v", len(got), len(want), err)
	}
}
