package gpu

import (
	"os"
	"strconv"

	"github.com/kiln/kiln/internal/compile"
)

func knob(name string, otherwise int) int {
	if v, err := strconv.Atoi(os.Getenv("KNOB_" + name)); err == nil {
		return v
	}
	return otherwise
}

func init() { compile.FillsDevice = float64(knob("FILLS", 120)) }
