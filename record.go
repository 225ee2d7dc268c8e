package belfry

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"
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

// fields lists the format, for both directions. Keys are for ever.
func (r *record) fields(c *codec) {
	number(c, "serial", &r.serial)
	c.text("trigger", &r.trigger)
	c.text("rival", &r.rival)
	c.time("began", &r.began)
	c.time("since", &r.Since)
	c.time("due", &r.DueAt)
	c.time("completed", &r.CompletedAt)
	c.time("requested", &r.requestedAt)
	c.flag("paused", &r.paused)
	c.flag("manual", &r.lastManual)
	number(c, "token", &r.token)

	c.time("run.due", &r.run.due)
	c.time("run.earliest", &r.run.start)
	c.time("run.previous", &r.run.previous)
	c.time("run.started", &r.run.startedAt)
	c.time("run.renewed", &r.run.renewedAt)
	c.flag("run.manual", &r.run.manual)
	c.flag("run.recover", &r.run.recover)
	number(c, "run.attempt", &r.run.attempt)
	number(c, "run.crashes", &r.run.crashes)
	number(c, "run.nonce", &r.run.nonce)
	number(c, "run.lease", &r.run.lease)
	c.text("run.instance", &r.run.instance)

	c.time("last.due", &r.last.DueAt)
	c.time("last.started", &r.last.StartedAt)
	c.time("last.completed", &r.last.CompletedAt)
	c.flag("last.manual", &r.last.Manual)
	number(c, "last.attempt", &r.last.Attempt)
	number(c, "last.outcome", &r.last.Outcome)
	c.text("last.instance", &r.last.Instance)
	c.error("last.error", &r.last.Err)
}

func (r *record) encode() []byte {
	c := codec{out: make([]byte, 0, 512)}
	c.out = append(strconv.AppendInt(append(c.out, recordMagic...), recordVersion, 10), '\n')
	r.fields(&c)
	return appendChecksum(append(c.out, r.unknown...))
}

func appendChecksum(body []byte) []byte {
	sum := crc32.ChecksumIEEE(body)
	return append(strconv.AppendUint(append(body, checksumKey...), uint64(sum), 16), '\n')
}

func decodeRecord(data []byte) (record, error) {
	header, _, _ := bytes.Cut(data, []byte("\n"))
	digits, ours := bytes.CutPrefix(header, []byte(recordMagic))
	version, err := strconv.Atoi(string(digits))
	if !ours || err != nil || version < recordVersion {
		return record{}, fmt.Errorf("%w: it begins with %.20q", errCorrupt, data)
	}
	if version > recordVersion {
		return record{}, fmt.Errorf("the guard's record has format %d, and this release knows only %d: upgrade Belfry", version, recordVersion)
	}
	end := bytes.LastIndex(data, []byte("\n"+checksumKey)) + 1
	if end == 0 || !bytes.Equal(data, appendChecksum(append(make([]byte, 0, len(data)), data[:end]...))) {
		return record{}, fmt.Errorf("%w: its checksum is wrong", errCorrupt)
	}

	var r record
	c := codec{lines: slices.AppendSeq(make([]string, 0, 32), strings.Lines(string(data[len(header)+1:end])))}
	if r.fields(&c); c.err != nil {
		return record{}, fmt.Errorf("%w: %w", errCorrupt, c.err)
	}
	r.unknown = strings.Join(c.lines, "")
	// A field's second line would be kept as unknown, and come into force once the first has gone.
	if left := len(c.lines); left > 0 {
		if new(record).fields(&c); len(c.lines) < left {
			return record{}, fmt.Errorf("%w: it has a field twice", errCorrupt)
		}
	}
	return r, nil
}

// codec writes fields if it has an out buffer, and otherwise reads them from lines.
type codec struct {
	out   []byte
	lines []string // those not yet read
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

// read takes a field's line, if the codec is reading and there is one.
func (c *codec) read(key string) (value string, ok bool) {
	for i, line := range c.lines {
		if len(line) > len(key) && line[len(key)] == ' ' && strings.HasPrefix(line, key) {
			copy(c.lines[1:], c.lines[:i])
			c.lines = c.lines[1:]
			return line[len(key)+1 : len(line)-1], true
		}
	}
	return "", false
}

func (c *codec) check(key string, err error) {
	if err != nil {
		c.err = fmt.Errorf("%s: %w", key, err)
	}
}

func number[T ~uint8 | ~int | ~int64 | ~uint64](c *codec, key string, p *T) {
	if c.write(key, *p != 0) {
		c.out = append(strconv.AppendUint(c.out, uint64(*p), 10), '\n')
	} else if value, ok := c.read(key); ok {
		n, err := strconv.ParseUint(value, 10, 64)
		if *p = T(n); err == nil && (*p < 0 || uint64(*p) != n) {
			err = strconv.ErrRange
		}
		c.check(key, err)
	}
}

func (c *codec) flag(key string, p *bool) {
	if c.write(key, *p) {
		c.out = append(c.out, "true\n"...)
	} else if value, ok := c.read(key); ok {
		*p = value == "true"
	}
}

func (c *codec) time(key string, p *time.Time) {
	if c.write(key, !p.IsZero()) {
		c.out = append(p.UTC().AppendFormat(c.out, time.RFC3339Nano), '\n')
	} else if value, ok := c.read(key); ok {
		t, err := time.Parse(time.RFC3339Nano, value)
		if *p = t.UTC(); p.Year() < 0 || p.Year() > 9999 { // by its offset; it could not be written back
			err = strconv.ErrRange
		}
		c.check(key, err)
	}
}

func (c *codec) text(key string, p *string) {
	if c.write(key, *p != "") {
		c.out = append(strconv.AppendQuote(c.out, *p), '\n')
	} else if value, ok := c.read(key); ok {
		text, err := strconv.Unquote(value)
		*p = strings.Clone(text) // or it would keep the whole record in memory
		c.check(key, err)
	}
}

// error keeps the beginning of an error's text.
func (c *codec) error(key string, p *error) {
	var text string
	if *p != nil {
		text = (*p).Error()
		text = strings.ToValidUTF8(text[:min(len(text), maxStoredErr)], "")
	}
	if c.text(key, &text); c.out == nil && text != "" {
		*p = errors.New(text)
	}
}
