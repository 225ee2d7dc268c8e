package dashboard

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// nameSearch finds names by words that they contain, whatever their case and accents.
type nameSearch struct {
	typed  string
	folded string
	words  []string
}

func readNameSearch(r *request) (nameSearch, error) {
	const longest = 1000
	typed := r.typed("q")
	if len(typed) > longest {
		return nameSearch{}, badParam("q", typed, "at most 1,000 bytes long")
	}
	folded := fold(typed)
	words := strings.Fields(folded)
	slices.Sort(words)
	return nameSearch{typed, folded, slices.Compact(words)}, nil
}

// matches reports whether each word is in the name or the group.
func (s nameSearch) matches(name, group string) bool {
	if len(s.words) == 0 {
		return true
	}
	return s.matchesFolded(fold(name), fold(group))
}

func (s nameSearch) matchesFolded(name, group string) bool {
	for _, word := range s.words {
		if !strings.Contains(name, word) && !strings.Contains(group, word) {
			return false
		}
	}
	return true
}

// rank puts the very name that was searched for before all others, and otherwise returns usual,
// which must not be negative.
func (s nameSearch) rank(name string, usual int64) int64 {
	if s.typed == "" {
		return usual
	}
	return s.rankFolded(name, fold(name), usual)
}

func (s nameSearch) rankFolded(name, foldedName string, usual int64) int64 {
	switch {
	case s.typed == "":
		return usual
	case name == s.typed:
		return -2
	case strings.TrimSpace(foldedName) == s.folded:
		return -1
	}
	return usual
}

// plainLetters covers what Unicode does not split into a plain letter and an accent.
var plainLetters = strings.NewReplacer(
	"ß", "ss", "æ", "ae", "œ", "oe", "ø", "o", "ł", "l", "đ", "d", "ı", "i", "ς", "σ", "’", "'", "‘", "'", "“", `"`, "”", `"`)

// fold returns text in lower case, without accents or invisible characters.
func fold(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(text)
	}
	return plainLetters.Replace(strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Mn, unicode.Cf) {
			return -1
		}
		return unicode.ToLower(r)
	}, norm.NFKD.String(text)))
}
