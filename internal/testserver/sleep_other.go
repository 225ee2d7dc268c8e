//go:build !linux

package testserver

import "time"

func sleepUntil(t time.Time) { time.Sleep(time.Until(t)) }
