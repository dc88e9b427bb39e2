// Simdir prints the folder of the simulated NVIDIA libraries, building them if need be:
//
//	KILN_CUDA_PATH=$(go run ./internal/nv/sim/simdir) go test ./cuda
package main

import (
	"fmt"
	"os"

	"github.com/kiln/kiln/internal/nv/sim"
)

func main() {
	dir, err := sim.Dir()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(dir)
}
