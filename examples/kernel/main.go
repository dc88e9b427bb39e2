// Kernel runs a CUDA C kernel of its own on a GPU, checks the result, and prints where the time went.
//
//	go run ./examples/kernel [-device cuda:1] [-trace trace.json]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/kiln/kiln/cuda"
)

var saxpy = cuda.NewKernel("saxpy", `
__global__ void saxpy(int n, float a, const float* x, float* y) {
	int i = blockIdx.x * blockDim.x + threadIdx.x;
	if (i < n) y[i] += a * x[i];
}`)

func main() {
	device := flag.String("device", "auto", "the GPU: auto, an index or a UUID")
	trace := flag.String("trace", "", "write a trace for Perfetto to this `file`")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *device, *trace); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, device, trace string) error {
	gpu, err := cuda.Open(device)
	if err != nil {
		return err
	}
	defer gpu.Close() // frees the buffers too

	profile, err := gpu.StartProfile()
	if err != nil {
		return err
	}
	const n, launches = 100_000, 10
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i)
	}
	sums, err := accumulate(ctx, gpu.Stream(), values, launches)
	err = errors.Join(err, profile.Stop())
	if err != nil {
		return err
	}
	for i, sum := range sums {
		if want := launches * 0.5 * values[i]; sum != want {
			return fmt.Errorf("element %d is %v, want %v", i, sum, want)
		}
	}
	fmt.Fprintf(out, "all %d sums are right on %s\n\n", n, gpu.Device().Name)

	if err := profile.WriteTable(out); err != nil || trace == "" {
		return err
	}
	file, err := os.Create(trace)
	if err != nil {
		return err
	}
	return errors.Join(profile.WriteTrace(file), file.Close())
}

// accumulate adds half of each value to a sum, several times over.
func accumulate(ctx context.Context, s *cuda.Stream, values []float32, times int) ([]float32, error) {
	n := len(values)
	x, err := cuda.Alloc[float32](s, n)
	if err != nil {
		return nil, err
	}
	y, err := cuda.Alloc[float32](s, n) // zeros
	if err != nil {
		return nil, err
	}
	if err := x.Write(ctx, s, values); err != nil {
		return nil, err
	}
	for range times {
		if err := s.Launch(saxpy, cuda.Elementwise(n), n, 0.5, x, y); err != nil {
			return nil, err
		}
	}
	sums := make([]float32, n)
	return sums, y.Read(ctx, s, sums) // waits for the kernels, and returns their error
}
