package gpu

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/nvrtc"
)

// Supports returns an error for a GPU that is too old for kiln, or too new for every NVRTC that is installed.
func Supports(d cuda.Device) error {
	sm := 10*d.Major + d.Minor
	if sm < nvrtc.OldestSM {
		return fmt.Errorf("%s is too old: it has compute capability %d.%d, and kiln needs 7.5 or later",
			d.Name, d.Major, d.Minor)
	}
	if _, err := nvrtc.Load(); err != nil {
		return nil // no fault of this GPU's: Open reports it
	}
	return nvrtc.Supports(sm)
}

// Installed reports whether the machine has an NVIDIA GPU that the user has not hidden, usable or not.
func Installed() bool {
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set && (visible == "" || strings.HasPrefix(visible, "-")) {
		return false
	}
	if _, err := driver.Load(); err == nil {
		return true
	}
	// With no driver, Linux still lists the card: NVIDIA's vendor number, in the class of display controllers.
	cards, _ := filepath.Glob("/sys/bus/pci/devices/*")
	for _, card := range cards {
		vendor, _ := os.ReadFile(filepath.Join(card, "vendor"))
		class, _ := os.ReadFile(filepath.Join(card, "class"))
		if strings.HasPrefix(string(vendor), "0x10de") && strings.HasPrefix(string(class), "0x03") {
			return true
		}
	}
	return false
}
