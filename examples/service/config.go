package main

import (
	"errors"
	"fmt"

	"github.com/BurntSushi/toml"

	"github.com/belfry-go/belfry"
)

// config is what service.toml holds. A TriggerValue is checked as it is decoded.
type config struct {
	Listen   string
	Database string
	Billing  struct {
		Trigger   belfry.TriggerValue
		Customers int
	}
}

func loadConfig(path string) (config, error) {
	cfg := config{Listen: "127.0.0.1:8080", Database: "service.db"}
	meta, err := toml.DecodeFile(path, &cfg)
	switch {
	case err != nil:
	case len(meta.Undecoded()) > 0:
		err = fmt.Errorf("unknown key %s", meta.Undecoded()[0])
	case cfg.Billing.Trigger.Trigger == nil:
		err = errors.New("billing.trigger is missing")
	default:
		return cfg, nil
	}
	return cfg, fmt.Errorf("%s: %w", path, err)
}
