package workload_test

import (
	"runtime"
	"testing"
)

func BenchmarkClosure(b *testing.B) {
	s := started(b, Options{})
	b.ReportAllocs()
	b.SetParallelism(max(64/runtime.GOMAXPROCS(0), 1))
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			must(async(s, TaskOptions{}, one).Await(bg))
		}
	})
}

func BenchmarkKind(b *testing.B) {
	s := started(b, Options{})
	ok(b, double.Handle(s, doubled))
	b.ReportAllocs()
	b.SetParallelism(max(64/runtime.GOMAXPROCS(0), 1))
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			must(must(double.Submit(bg, s, 1, TaskOptions{})).Await(bg))
		}
	})
}
