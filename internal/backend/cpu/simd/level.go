package simd

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// A level is everything that one instruction set provides.
type level struct {
	name string
	vectorKernels
	productKernels
	transformKernels
	quantizedKernels
}

// levelNames lists the values of KILN_SIMD, narrowest vectors first.
var levelNames = []string{"go", "neon", "avx2", "avx512"}

var goLevel = level{
	name: "go", vectorKernels: goVectors, productKernels: goProducts, transformKernels: goTransforms,
	quantizedKernels: goQuantized,
}

var active, errLevel = chooseLevel(machineLevels(), os.Getenv("KILN_SIMD"))

// Level names the instruction set in use. It is the best that the machine has, or the best up to the one that
// KILN_SIMD names. If KILN_SIMD names none, it is ignored and err says so.
func Level() (name string, err error) { return active.name, errLevel }

// chooseLevel returns the last of have that is not above limit.
func chooseLevel(have []*level, limit string) (*level, error) {
	best := have[len(have)-1]
	if limit == "" {
		return best, nil
	}
	rank := slices.Index(levelNames, limit)
	if rank < 0 {
		return best, fmt.Errorf("KILN_SIMD is %q: want one of %s", limit, strings.Join(levelNames, ", "))
	}
	for _, l := range have {
		if slices.Index(levelNames, l.name) <= rank {
			best = l
		}
	}
	return best, nil
}
