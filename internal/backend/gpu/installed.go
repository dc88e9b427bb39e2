package gpu

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/kiln/kiln/internal/nv/driver"
)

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
