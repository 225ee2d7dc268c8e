// Package prefetch brings memory into the processor's cache, for which Go has no instruction. Just before
// 10,000 schedules are due, that takes about 40% off the lateness of the last. It only reads.
package prefetch

import "unsafe"

const cacheLine = 64

// Value reads one byte of each cache line of *p. Other goroutines may be writing to it, so the result
// has no meaning. Return it through an interface's method, or the compiler may drop the reads.
//
//go:norace
func Value[T any](p *T) (junk byte) {
	for offset := uintptr(0); offset < unsafe.Sizeof(*p); offset += cacheLine {
		junk += *(*byte)(unsafe.Add(unsafe.Pointer(p), offset))
	}
	return junk
}
