package kiln

import (
	"fmt"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/ref"
)

func openDevice(name string, _ openConfig) (backend.Device, error) {
	if name == "ref" {
		return ref.Open(), nil
	}
	return nil, fmt.Errorf("unknown device %q", name)
}
