package codec

import (
	"bytes"
	"iter"
	"strings"
)

// maxDepth is the deepest nesting that encoding/json reads.
const maxDepth = 10_000

// tokens yields the brackets, braces and numbers of valid JSON, each with the offset of its end. It is
// many times faster than json.Decoder.Token, which allocates for every token.
func tokens(data []byte) iter.Seq2[[]byte, int] {
	return func(yield func([]byte, int) bool) {
		for next := 0; next < len(data); {
			start := next
			next++
			switch data[start] {
			case '"':
				for next < len(data) && data[next] != '"' {
					if data[next] == '\\' {
						next++
					}
					next++
				}
				next++
				continue
			case '[', ']', '{', '}':
			case '-', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9':
				for next < len(data) && isInNumber(data[next]) {
					next++
				}
			default:
				continue
			}
			if !yield(data[start:next], next) {
				return
			}
		}
	}
}

func isInNumber(c byte) bool { return '0' <= c && c <= '9' || strings.IndexByte(".eE+-", c) >= 0 }

func isNumber(token []byte) bool { return isInNumber(token[0]) }

func nestsTooDeep(data []byte) bool {
	if len(data) <= 2*maxDepth || bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) <= maxDepth {
		return false
	}
	depth := 0
	for token := range tokens(data) {
		switch token[0] {
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		}
		if depth > maxDepth {
			return true
		}
	}
	return false
}
