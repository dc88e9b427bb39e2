package gpu

import (
	"os"
	"strconv"
)

func knob(name string, otherwise int) int {
	if v, err := strconv.Atoi(os.Getenv("KNOB_" + name)); err == nil {
		return v
	}
	return otherwise
}
