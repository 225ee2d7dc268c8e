package main

import (
	"fmt"
	"slices"
	"strings"
)

// findName returns the known name that was typed, perhaps with spaces around it.
func findName(noun, typed string, known []string) (string, error) {
	for _, name := range []string{typed, strings.TrimSpace(typed)} {
		if slices.Contains(known, name) {
			return name, nil
		}
	}
	return "", unknownName(noun, typed, known)
}

// unknownName returns the error for a wrong name. Names that differ in case are different names, so such a
// one is only suggested.
func unknownName(noun, typed string, known []string) error {
	const mostShown = 10
	hint := ""
	similar := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(strings.TrimSpace(name), strings.TrimSpace(typed)) })
	if similar >= 0 {
		hint = didYouMean(known[similar:])
	} else if len(known) > 0 && len(known) <= mostShown {
		hint = fmt.Sprintf(": the store has %q", known)
	}
	return fmt.Errorf("there is no %s %q%s", noun, typed, hint)
}
