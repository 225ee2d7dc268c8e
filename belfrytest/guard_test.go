package belfrytest_test

import (
	"testing"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
)

func TestMemoryGuard(t *testing.T) {
	belfrytest.TestGuard(t, func(*testing.T) belfry.Guard { return belfry.NewMemoryGuard(nil) })
}

func TestMemoryGuardOnAFakeClock(t *testing.T) {
	guard := belfry.NewMemoryGuard(clockwork.NewFakeClock())
	belfrytest.TestGuard(t, func(*testing.T) belfry.Guard { return guard })
}
