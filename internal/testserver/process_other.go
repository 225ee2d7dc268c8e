//go:build !unix

package testserver

import (
	"fmt"
	"os/exec"
)

func dropRoot(*exec.Cmd) {}

func handOver(string) error {
	return fmt.Errorf("test servers need Unix, which is %w", ErrNotInstalled)
}

func detach(*exec.Cmd) {}
