package kiln

import (
	"fmt"
	"strings"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/cpu"
	"github.com/kiln/kiln/internal/backend/gpu"
	"github.com/kiln/kiln/internal/backend/ref"
)

func openDevice(name string, config openConfig) (backend.Device, error) {
	switch {
	case name == "ref":
		return ref.Open(), nil
	case name == "cpu":
		return cpu.Open(config.threads)
	case name == "cuda" || strings.HasPrefix(name, "cuda:"):
		return gpu.Open(name, config.threads, config.logger)
	case name != "auto":
		return nil, fmt.Errorf("unknown device %q: use auto, cpu, cuda, or cuda:N for one GPU", name)
	}
	device, err := gpu.Open(name, config.threads, config.logger)
	if err == nil {
		return device, nil
	}
	if gpu.Installed() {
		config.logger.Warn("this machine's GPU cannot be used, so the CPU is", "reason", err)
	}
	return cpu.Open(config.threads)
}
