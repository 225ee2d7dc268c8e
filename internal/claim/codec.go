package claim

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/runlog"
)

// A stored record is text: a header with the format's version, a "key value" line for each field
// that is not zero, and a checksum of all that. A release keeps the lines that it does not know,
// so a later one can add fields. The version changes only when older releases must keep away.
const (
	recordMagic   = "belfry "
	recordVersion = 1
	checksumKey   = "crc "
	maxStoredErr  = 2 << 10
)

var errCorrupt = errors.New("the guard's record is corrupt (Forget replaces it)")

func (r *Record) encode() []byte { return r.encodeInto(r.newBuffer()) }

// newBuffer returns room for the text of most records that could follow r.
func (r *Record) newBuffer() []byte { return make([]byte, 0, 768+len(r.History.recent)) }

func (r *Record) encodeInto(buffer []byte) []byte {
	c := codec{out: buffer}
	c.out = append(strconv.AppendInt(append(c.out, recordMagic...), recordVersion, 10), '\n')
	s := r.toStored()
	s.fields(&c)
	c.out = append(c.out, r.unknown...)
	return appendChecksum(c.out, c.out)
}

func appendChecksum(to, body []byte) []byte {
	sum := crc32.ChecksumIEEE(body)
	return append(strconv.AppendUint(append(to, checksumKey...), uint64(sum), 16), '\n')
}

// Decode reads a record as a guard holds it.
func Decode(data []byte) (*Record, error) {
	header, _, _ := bytes.Cut(data, []byte("\n"))
	digits, ours := bytes.CutPrefix(header, []byte(recordMagic))
	version, err := strconv.Atoi(string(digits))
	if !ours || err != nil || version < recordVersion {
		return nil, fmt.Errorf("%w: it begins with %.20q", errCorrupt, data)
	}
	if version > recordVersion {
		return nil, fmt.Errorf("the guard's record has format %d, and this release knows only %d: upgrade Belfry", version, recordVersion)
	}
	end := bytes.LastIndex(data, []byte("\n"+checksumKey)) + 1
	if end == 0 || !bytes.Equal(data[end:], appendChecksum(make([]byte, 0, 16), data[:end])) {
		return nil, fmt.Errorf("%w: its checksum is wrong", errCorrupt)
	}

	// The lines are usually in the order of the fields, so one pass reads them all.
	s := stored{Record: new(Record)}
	c := codec{rest: string(data[len(header)+1 : end])}
	var unknown strings.Builder
	for c.rest != "" && c.err == nil {
		before := len(c.rest)
		c.field = 0
		s.fields(&c)
		if len(c.rest) == before {
			unknown.WriteString(c.takeLine())
			unknown.WriteByte('\n')
		}
	}
	if c.err != nil {
		return nil, fmt.Errorf("%w: %w", errCorrupt, c.err)
	}
	s.unknown = unknown.String()
	s.reconcile()
	return s.Record, nil
}

// codec writes fields if it has an out buffer, and otherwise reads them.
type codec struct {
	out []byte

	rest  string    // the lines that have not been read
	field int       // counts the fields of this pass
	read  [128]bool // by field
	err   error
}

// write begins a field's line, if the codec is writing and the field is set.
func (c *codec) write(key string, set bool) bool {
	if c.out == nil || !set {
		return false
	}
	c.out = append(append(c.out, key...), ' ')
	return true
}

// take returns a field's value, if the codec is reading and the next line has that key.
func (c *codec) take(key string) (value string, ok bool) {
	c.field++
	if len(c.rest) <= len(key) || c.rest[len(key)] != ' ' || !strings.HasPrefix(c.rest, key) {
		return "", false
	}
	if c.read[c.field] {
		c.check(key, errors.New("it is there twice"))
	}
	c.read[c.field] = true
	return c.takeLine()[len(key)+1:], true
}

func (c *codec) takeLine() (line string) {
	line, c.rest, _ = strings.Cut(c.rest, "\n")
	return line
}

func (c *codec) check(key string, err error) {
	if err != nil {
		c.err = fmt.Errorf("%s: %w", key, err)
	}
}

func number[T ~uint8 | ~int | ~int64 | ~uint64](c *codec, key string, p *T) {
	if c.write(key, *p != 0) {
		c.out = append(strconv.AppendUint(c.out, uint64(*p), 10), '\n')
	} else if value, ok := c.take(key); ok {
		n, err := strconv.ParseUint(value, 10, 64)
		*p = T(n)
		if err == nil && (*p < 0 || uint64(*p) != n) {
			err = strconv.ErrRange
		}
		c.check(key, err)
	}
}

// object keeps a value that few records have as JSON.
func object[T any](c *codec, key string, p *T, set bool) {
	if c.write(key, set) {
		text, _ := json.Marshal(*p) // it fails only on a year past 9999, which no trigger gives
		c.out = append(append(c.out, text...), '\n')
	} else if value, ok := c.take(key); ok {
		var decoded T // passing p itself would move every caller's value to the heap
		c.check(key, json.Unmarshal([]byte(value), &decoded))
		*p = decoded
	}
}

func (c *codec) flag(key string, p *bool) {
	if c.write(key, *p) {
		c.out = append(c.out, "true\n"...)
	} else if value, ok := c.take(key); ok {
		*p = value == "true"
	}
}

func (c *codec) time(key string, p *time.Time) {
	if c.write(key, !p.IsZero()) {
		c.out = append(p.UTC().AppendFormat(c.out, time.RFC3339Nano), '\n')
	} else if value, ok := c.take(key); ok {
		t, err := time.Parse(time.RFC3339Nano, value)
		*p = t.UTC()
		if p.Year() < 0 || p.Year() > 9999 { // by its offset; it could not be written back
			err = strconv.ErrRange
		}
		c.check(key, err)
	}
}

func (c *codec) text(key string, p *string) {
	if c.write(key, *p != "") {
		c.out = append(strconv.AppendQuote(c.out, *p), '\n')
	} else if value, ok := c.take(key); ok {
		var err error
		*p, err = strconv.Unquote(value)
		c.check(key, err)
	}
}

// line keeps text that has no newline, as it is.
func (c *codec) line(key string, p *string) {
	if c.write(key, *p != "") {
		c.out = append(append(c.out, *p...), '\n')
	} else if value, ok := c.take(key); ok {
		*p = value
	}
}

// error keeps the beginning of an error's text.
func (c *codec) error(key string, p *error) {
	var text string
	if c.out != nil {
		text = runlog.ErrorText(*p, maxStoredErr)
	}
	c.text(key, &text)
	if c.out == nil && text != "" {
		*p = errors.New(text)
	}
}
