package main

import (
	"errors"
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
)

const source = `
extern "C" __global__ void snake(int n, const float* x, float* y) {
	int i = blockIdx.x * blockDim.x + threadIdx.x;
	if (i < n) y[i] = x[i] + sinf(x[i]) * sinf(x[i]);
}

extern "C" __global__ void snake_backward(int n, const float* x, const float* dy, float* dx) {
	int i = blockIdx.x * blockDim.x + threadIdx.x;
	if (i < n) dx[i] = dy[i] * (1.0f + sinf(2.0f * x[i]));
}`

var (
	forwardKernel  = cuda.NewKernel("snake", source)
	backwardKernel = cuda.NewKernel("snake_backward", source)
)

// snake is the activation x + sin²x, which suits periodic data.
func snake(x kiln.Tensor) kiln.Tensor {
	if x.DType() != kiln.Float32 { // a kernel gets bare addresses, so the op must check its own types
		x.Graph().Fail("snake takes f32, not %v", x.DType())
	}
	return snakeOp.Apply([]kiln.Tensor{x}, x)[0] // one result, shaped like x
}

var snakeOp = &kiln.Op{
	Name: "Snake",
	Launch: func(s *cuda.Stream, in, out []kiln.DeviceTensor) error {
		n := in[0].Size()
		return s.Launch(forwardKernel, cuda.Elementwise(n), n, in[0].Addr, out[0].Addr)
	},
	Compute: func(in, out []*kiln.Array) error {
		x, errX := kiln.Data[float32](in[0])
		y, errY := kiln.Data[float32](out[0])
		if err := errors.Join(errX, errY); err != nil {
			return err
		}
		for i := range y {
			y[i] = x[i] + sin(x[i])*sin(x[i])
		}
		return nil
	},
	Grad: func(in, _, dOut []kiln.Tensor) []kiln.Tensor {
		return snakeBackwardOp.Apply(in, in[0], dOut[0])
	},
}

// snakeBackwardOp has a kernel for a GPU, and is composed of other ops elsewhere. That form is also what lets
// kiln differentiate it in turn.
var snakeBackwardOp = &kiln.Op{
	Name: "SnakeBackward",
	Launch: func(s *cuda.Stream, in, out []kiln.DeviceTensor) error {
		n := in[0].Size()
		return s.Launch(backwardKernel, cuda.Elementwise(n), n, in[0].Addr, in[1].Addr, out[0].Addr)
	},
	Compose: func(in ...kiln.Tensor) []kiln.Tensor {
		x, dy := in[0], in[1]
		return []kiln.Tensor{dy.Mul(x.Mul(2).Sin().Add(1))}
	},
}

func sin(x float32) float32 { return float32(math.Sin(float64(x))) }
