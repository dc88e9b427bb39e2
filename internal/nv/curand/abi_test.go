package curand

import (
	"testing"

	"github.com/kiln/kiln/internal/nv/nvtest"
)

func TestHeader(t *testing.T) {
	nvtest.ABI{
		Header:    "curand.h",
		Functions: procs.Names(),
		Values: map[string]any{
			"CURAND_RNG_PSEUDO_PHILOX4_32_10":     rngPhilox,
			"CURAND_STATUS_ALLOCATION_FAILED":     statusAllocationFailed,
			"CURAND_STATUS_LENGTH_NOT_MULTIPLE":   statusLengthNotMultiple,
			"CURAND_STATUS_LAUNCH_FAILURE":        statusLaunchFailure,
			"CURAND_STATUS_PREEXISTING_FAILURE":   statusPreexisting,
			"CURAND_STATUS_INITIALIZATION_FAILED": statusInitFailed,
		},
	}.Check(t)
}
