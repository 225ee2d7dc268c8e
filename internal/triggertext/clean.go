// Package triggertext reads what all kinds of trigger text share: the noise that comes with typing
// and pasting, durations, instants, and the clauses that follow a trigger.
package triggertext

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxLength is the longest text accepted, in bytes.
const MaxLength = 1 << 10

// CheckLength refuses a text that is too long.
func CheckLength(text string) error {
	if len(text) > MaxLength {
		return fmt.Errorf("%d bytes is over the limit of 1 KiB (%d bytes)", len(text), MaxLength)
	}
	return nil
}

// Clean removes what has no bearing on a text's meaning: quotes around it, comments, and the
// characters that editors put in unasked. It keeps line breaks.
func Clean(text string) string {
	if !isPlain(text) {
		text = Unquote(strings.TrimSpace(strings.Map(plainRune, text)))
		text = Unquote(strings.TrimSpace(dropComments(text))) // the comment may follow the quotes
	}
	return strings.TrimSpace(text)
}

// isPlain reports whether text has nothing to clean, which spares most texts the work.
func isPlain(text string) bool {
	for _, c := range []byte(text) {
		if c >= utf8.RuneSelf || c == '#' || c == '"' || c == '\'' || c == '`' {
			return false
		}
	}
	return true
}

// plainRune returns the ASCII character that r stands for, r itself, or -1 if r is invisible.
func plainRune(r rune) rune {
	switch {
	case r < utf8.RuneSelf:
		return r
	case strings.ContainsRune("\ufeff\u200b\u200c\u200d\u200e\u200f\u2060", r): // byte-order, zero-width and direction marks
		return -1
	case unicode.IsSpace(r):
		return ' '
	case r == '−' || unicode.Is(unicode.Pd, r):
		return '-'
	case strings.ContainsRune("“”„«»", r):
		return '"'
	case strings.ContainsRune("‘’", r):
		return '\''
	}
	return r
}

// Unquote removes one pair of quotes from around the whole of text.
func Unquote(text string) string {
	if len(text) < 2 || !strings.ContainsAny(text[:1], "\"'`") {
		return text
	}
	inside, after, closed := strings.Cut(text[1:], text[:1])
	if !closed || after != "" {
		return text
	}
	return strings.TrimSpace(inside)
}

var (
	comment = regexp.MustCompile(`(?m)(^|[ \t])#.*$`)
	// weekOfMonth matches what is no comment, but may be the end of "FRI#2" after a stray space.
	weekOfMonth = regexp.MustCompile(`^[ \t]#([-\s\d,#*]*$|\d[,\s])`)
)

func dropComments(text string) string {
	return comment.ReplaceAllStringFunc(text, func(match string) string {
		if weekOfMonth.MatchString(match) {
			return match
		}
		return ""
	})
}
