package workload_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/belfry-go/belfry/workload"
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

func BenchmarkScatterGather(b *testing.B) {
	s := started(b, Options{})
	request := workload.ScatterGatherRequest[int]{Candidates: []int{1, 2, 3}}
	b.ReportAllocs()
	for b.Loop() {
		must(workload.ScatterGather(bg, s, request, func(ctx context.Context, n int) (int, error) { return n, ctx.Err() }))
	}
}

func BenchmarkClosureThatSelectsOnItsDeadline(b *testing.B) {
	s := started(b, Options{})
	b.ReportAllocs()
	b.SetParallelism(max(64/runtime.GOMAXPROCS(0), 1))
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			must(async(s, TaskOptions{}, func(ctx context.Context, _ *Task) (int, error) {
				select {
				case <-ctx.Done():
					return 0, ctx.Err()
				default:
					return 1, nil
				}
			}).Await(bg))
		}
	})
}

func BenchmarkClosuresSubmittedAndThenAwaited(b *testing.B) {
	s := started(b, Options{})
	b.ReportAllocs()
	results := make([]*workload.AsyncResult[int], 500)
	for done := 0; done < b.N; done += len(results) {
		for i := range results {
			results[i] = async(s, TaskOptions{}, one)
		}
		for _, r := range results {
			must(r.Await(bg))
		}
	}
}

func BenchmarkClosureOfOneCaller(b *testing.B) {
	s := started(b, Options{})
	b.ReportAllocs()
	for b.Loop() {
		must(async(s, TaskOptions{}, one).Await(bg))
	}
}
