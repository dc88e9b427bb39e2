package kiln

import (
	"fmt"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/cpu"
	"github.com/kiln/kiln/internal/backend/ref"
)

func openDevice(name string, config openConfig) (backend.Device, error) {
	if name == "ref" {
		return ref.Open(), nil
	}
	if name == "cpu" || name == "auto" {
		return cpu.Open(config.threads)
	}
	return nil, fmt.Errorf("unknown device %q", name)
}
