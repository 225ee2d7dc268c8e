package belfrytest_test

import (
	"testing"

	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/workload"
)

func TestMemoryStore(t *testing.T) {
	belfrytest.TestStore(t, func(*testing.T) workload.Store { return workload.NewMemoryStore(nil) })
}
