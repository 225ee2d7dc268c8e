package redisguard

import (
	_ "embed"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry"
)

var (
	//go:embed swap.lua
	source string
	script = redis.NewScript(source)
)

// call is one run of the script, for neighbouring keys of a batch.
type call struct {
	first  int // the position of keys[0] in the batch
	keys   []string
	writes []belfry.GuardWrite // nil for a read
}

func split(keys []string, writes []belfry.GuardWrite, size int) []call {
	var calls []call
	for first := 0; first < len(keys); first += size {
		end := min(first+size, len(keys))
		c := call{first: first, keys: keys[first:end]}
		if writes != nil {
			c.writes = writes[first:end]
		}
		calls = append(calls, c)
	}
	return calls
}

func (c call) args() []any {
	args := make([]any, 0, 3*len(c.writes))
	for _, w := range c.writes {
		notBefore := max(w.NotBefore.Add(time.Microsecond-1).UnixMicro(), 0) // rounded up
		args = append(args, encode(w.Expect, nil), notBefore, encode(w.Version, w.Data))
	}
	return args
}

// headSize is the length of a value before its data. Versions are compared as text, because Lua's
// numbers are floats.
const headSize = 17

func encode(version int64, data []byte) []byte {
	if version == 0 {
		return []byte{}
	}
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], uint64(version))
	value := hex.AppendEncode(make([]byte, 0, headSize+len(data)), raw[:])
	return append(append(value, ':'), data...)
}

func parse(value string) (version int64, data []byte, ok bool) {
	if len(value) < headSize {
		return 0, nil, false
	}
	version, err := strconv.ParseInt(value[:headSize-1], 16, 64)
	if err != nil || version <= 0 || string(encode(version, nil)) != value[:headSize] {
		return 0, nil, false
	}
	return version, []byte(value[headSize:]), true
}

// reply is what came of a call: the time and a value for each key, or an error.
type reply struct {
	call
	values []any
	err    error
}

func (r reply) decode(records []belfry.GuardRecord) {
	for i, key := range r.keys {
		record, err := r.record(i)
		if err != nil {
			record.Err = fmt.Errorf("belfry/redisguard: key %q: %w", key, err)
		}
		records[i] = record
	}
}

func (r reply) record(i int) (record belfry.GuardRecord, err error) {
	if r.err != nil {
		return record, r.err
	}
	now, _ := r.values[0].(int64)
	record.Now = time.UnixMicro(now)
	switch value := r.values[1+i].(type) {
	case int64:
		if value == 1 && r.writes[i].Version != 0 {
			record.Version, record.Data = r.writes[i].Version, r.writes[i].Data
		}
	case string:
		var ok bool
		record.Version, record.Data, ok = parse(value)
		if !ok {
			err = errors.New("its value is corrupt, or not Belfry's")
		}
	default:
		err = fmt.Errorf("it cannot be read: %v", value)
	}
	return record, err
}
