//go:build linux

package dist_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/comm/spawn"
	"github.com/kiln/kiln/internal/nv/nccl"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
	"github.com/kiln/kiln/nn"
)

// onGPUs starts two ranks, which share a GPU if there is only one.
func onGPUs(t *testing.T, play string) (job, []byte, error) {
	j := newJob(t, 2, play, "cuda")
	check(enginetest.Open(t, "cuda").Close())
	_, err := nccl.Load()
	testenv.Need(t, "gpu", err)
	t.Setenv("KILN_TIMEOUT", "40s")
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var output bytes.Buffer
	err = spawn.Run(ctx, j.size, j.argv, &output, &output)
	return j, output.Bytes(), err
}

func TestNCCL(t *testing.T) {
	for _, play := range []string{"all", "bf16", "overlap", "sharded"} {
		t.Run(play, func(t *testing.T) {
			j, output, err := onGPUs(t, play)
			j.succeeded(output, err)
		})
	}
	for play, want := range map[string]string{"killed": "rank 1 (process", "leaves": "rank 1 left the job"} {
		t.Run(play, func(t *testing.T) {
			j, output, err := onGPUs(t, play)
			j.failed(output, err, 1, want)
		})
	}
}

var stampKernel = cuda.NewKernel("stamp", `
__device__ long long now() {
#ifdef __CUDA_ARCH__
  long long t;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t));
#else
  static long long t;
  t += 1000000;
#endif
  return t;
}
extern "C" __global__ void stamp(const float* in, float* out, long long* when, int n, long long nanoseconds) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) out[i] = in[i];
  if (threadIdx.x == 0) {
    long long start = now();
    while ((*when = now()) < start + nanoseconds) {}
  }
}`)

// stamp copies x after some other tensors are ready, takes time over it, and also returns the GPU's clock at the end.
func stamp(x kiln.Tensor, d time.Duration, after ...kiln.Tensor) (same, when kiln.Tensor) {
	op := &kiln.Op{Name: "stamp", Launch: func(s *cuda.Stream, in, out []kiln.DeviceTensor) error {
		config := cuda.Config{Grid: cuda.Dim{X: 1}, Block: cuda.Dim{X: 128}}
		return s.Launch(stampKernel, config, in[0].Addr, out[0].Addr, out[1].Addr, in[0].Size(), d.Nanoseconds())
	}}
	out := op.Apply([]kiln.Tensor{x, x.Graph().Full(kiln.Int64, 0)}, append([]kiln.Tensor{x}, after...)...)
	return out[0], out[1]
}

// overlap prints when, in a replayed graph, the backward pass reaches each layer and when that layer's gradient has
// been summed. Layers are made slow, since ranks that share a GPU take milliseconds over a sum.
func overlap(ctx context.Context, g *dist.Group, eng *kiln.Engine) error {
	const layers, width = 8, 32
	var model []*nn.Linear
	for range layers {
		model = append(model, nn.NewLinear(width, width))
	}
	step := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		x, times := in[0], make([]kiln.Tensor, 2*layers)
		for i, layer := range model {
			x = layer.Forward(x).Tanh()
			x = x.WithGrad(func(dy kiln.Tensor) []kiln.Tensor {
				dy, times[i] = stamp(dy, 20*time.Millisecond)
				return []kiln.Tensor{dy}
			}, x)
		}
		grads := kiln.Grad(x.Sum(), kiln.Vars(model)) // a weight's and a bias's for each layer
		for i := layers - 1; i >= 0; i-- {
			grads[2*i], times[layers+i] = stamp(grads[2*i], 0, times[layers+i+1:min(layers+i+2, 2*layers)]...)
		}
		return append(times, grads...) // as results, the copies need not wait for working memory
	}, g.SumGrads())
	var times []int64
	for range 4 { // the first is not a graph
		times = nil
		for _, when := range enginetest.Call(rankT{}, step, enginetest.Random(g.Rank(), 4, width))[:2*layers] {
			times = append(times, must(kiln.Data[int64](when))[0])
		}
	}
	reached, summed := times[:layers], times[layers:]
	for i := layers - 1; i >= 0; i-- {
		if g.Rank() == 0 {
			fmt.Printf("layer %d: reached at %v, summed by %v\n",
				i, time.Duration(reached[i]-reached[layers-1]), time.Duration(summed[i]-reached[layers-1]))
		}
		if summed[i] < reached[i] {
			return fmt.Errorf("layer %d was summed before the backward pass reached it", i)
		}
	}
	if !strings.Contains(eng.Hardware(), "Simulated") && summed[layers-1] > reached[0] {
		return fmt.Errorf("the last layer's sum ended %v after the backward pass reached the first",
			time.Duration(summed[layers-1]-reached[0]))
	}
	return g.Barrier(ctx)
}
