package codec

import (
	"math"

	"github.com/belfry-go/belfry/internal/inspect"
)

// Package belfrytest is outside workload, and so cannot import this package.
func init() {
	inspect.Encode = func(what string, v any) ([]byte, error) { return Encode(what, v, Limit{Bytes: math.MaxInt}) }
	inspect.Decode = Decode
}
