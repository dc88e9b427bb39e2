package kiln_test

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

var powersKernel = cuda.NewKernel("powers", `
extern "C" __global__ void powers(int n, const float* x, float* square, float* cube) {
	int i = blockIdx.x * blockDim.x + threadIdx.x;
	if (i < n) { square[i] = x[i] * x[i]; cube[i] = x[i] * x[i] * x[i]; }
}`)

// powers has every form. Its results are the square and the cube of its input.
var powers = kiln.Op{
	Name: "Powers",
	Launch: func(s *cuda.Stream, in, out []kiln.DeviceTensor) error {
		n := in[0].Size()
		return s.Launch(powersKernel, cuda.Elementwise(n), n, in[0].Addr, out[0].Addr, out[1].Addr)
	},
	Compute: func(in, out []*kiln.Array) error {
		x, errX := kiln.Data[float32](in[0])
		square, errSquare := kiln.Data[float32](out[0])
		cube, errCube := kiln.Data[float32](out[1])
		for i, x := range x {
			square[i] += x * x // results start as zeros
			cube[i] += x * x * x
		}
		return errors.Join(errX, errSquare, errCube)
	},
	Compose: func(in ...kiln.Tensor) tensors { return tensors{in[0].Square(), in[0].Square().Mul(in[0])} },
	Grad: func(in, out, dOut tensors) tensors {
		return tensors{dOut[0].Mul(in[0]).Mul(2).Add(dOut[1].Mul(out[0]).Mul(3))}
	},
}

func TestOpInEveryForm(t *testing.T) {
	forms := map[string]kiln.Op{
		"native with Grad":    {Launch: powers.Launch, Compute: powers.Compute, Grad: powers.Grad},
		"native with Compose": {Launch: powers.Launch, Compute: powers.Compute, Compose: powers.Compose},
		"composed":            {Compose: powers.Compose},
		"composed with Grad":  {Compose: powers.Compose, Grad: powers.Grad},
	}
	for name, op := range forms {
		t.Run(name, func(t *testing.T) {
			enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
				p := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
					x := in[0].Flip(0) // a view, which the op must get as dense data
					cube := op.Apply(tensors{x, x}, x)[1]
					slope := kiln.Grad(cube.Sum(), x)[0]
					return tensors{cube, slope, kiln.Grad(slope.Sum(), x)[0]}
				})
				for x := 1.0; x < 5; x++ {
					out := enginetest.Call(t, p, vector(float32(x), -1))
					holds(t, out[0], -1, x*x*x)
					holds(t, out[1], 3, 3*x*x)
					holds(t, out[2], -6, 6*x)
				}
			})
		})
	}
}

func firstResult(op *kiln.Op) kiln.Step {
	return unary(func(x kiln.Tensor) kiln.Tensor { return op.Apply(tensors{x, x}, x)[0] })
}

func TestOpsOwnGradientWins(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		reversed := powers
		reversed.Grad = func(_, _, dOut tensors) tensors { return tensors{dOut[0].Neg()} }
		for _, op := range []kiln.Op{reversed, {Compose: reversed.Compose, Grad: reversed.Grad}} {
			holds(t, enginetest.Run(t, eng, func(g *kiln.Graph, in ...kiln.Tensor) tensors {
				return kiln.Grad(firstResult(&op)(g, in...)[0].Sum(), in[0])
			}, arrays(vector(2, 3)))[0], -1, -1)
		}
	})
}

func TestOpIsReplayedInTheGraph(t *testing.T) {
	eng, counted, launches := enginetest.Open(t, "cuda"), powers, 0
	counted.Launch = func(s *cuda.Stream, in, out []kiln.DeviceTensor) error {
		launches++
		return powers.Launch(s, in, out)
	}
	p := eng.Compile(firstResult(&counted))
	warm := 0
	for i := range 40 {
		if i == 20 {
			warm = launches
		}
		holds(t, enginetest.Call(t, p, vector(float32(i), 1))[0], float64(i*i), 1)
	}
	if warm == 0 || launches != warm {
		t.Errorf("Launch was called %d times in 20 runs, and %d in 40", warm, launches)
	}
}

func TestStepRunsThoughItsCaptureFails(t *testing.T) {
	for name, c := range map[string]struct{ failures, warnings int }{"once": {1, 0}, "always": {1000, 1}} {
		t.Run(name, func(t *testing.T) {
			var log bytes.Buffer
			eng := enginetest.Open(t, "cuda", kiln.Logger(slog.New(slog.NewTextHandler(&log, nil))))
			waiting := powers
			failures := 0
			waiting.Launch = func(s *cuda.Stream, in, out []kiln.DeviceTensor) error {
				if err := powers.Launch(s, in, out); err != nil || failures == c.failures {
					return err
				}
				err := s.Wait(t.Context()) // which no capture allows
				if err != nil {
					failures++
				}
				return err
			}
			p := eng.Compile(firstResult(&waiting))
			for i := range 40 {
				holds(t, enginetest.Call(t, p, vector(float32(i), 1))[0], float64(i*i), 1)
			}
			if warnings := strings.Count(log.String(), "cannot be captured"); failures == 0 || warnings != c.warnings {
				t.Errorf("%d captures failed, with %d warnings; want some, with %d:\n%s",
					failures, warnings, c.warnings, &log)
			}
		})
	}
}

func TestOpThatFailsLeavesTheEngineUsable(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for want, fail := range map[string]func() error{
			"Powers: " + io.ErrNoProgress.Error(): func() error { return io.ErrNoProgress },
			"panic: my own":                       func() error { panic("my own") },
		} {
			op := powers
			op.Launch = func(*cuda.Stream, []kiln.DeviceTensor, []kiln.DeviceTensor) error { return fail() }
			op.Compute = func(_, _ []*kiln.Array) error { return fail() }
			fails(t, attempt(eng.Compile(firstResult(&op)), vector(1, 1)), want)
		}
		holds(t, enginetest.Run(t, eng, firstResult(&powers), arrays(vector(2, 3)))[0], 4, 9)
	})
}

func TestOpMisuse(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for want, op := range map[string]kiln.Op{
			"cannot run on " + eng.Device(): {},
			"has no gradient":               {Launch: powers.Launch, Compute: powers.Compute},
			"Compose returned [f32[2]]":     {Compose: func(in ...kiln.Tensor) tensors { return in }},
			"0 tensors for 1 inputs": {
				Compose: powers.Compose, Grad: func(_, _, _ tensors) tensors { return nil },
			},
		} {
			op.Name = "Mine"
			fails(t, attempt(eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
				return kiln.Grad(firstResult(&op)(g, in...)[0].Sum(), in[0])
			}), vector(2, 3)), "op_test.go:", want)
		}
	})
}

func TestComposeGivesTheGradientOfWhatItClosesOver(t *testing.T) {
	out := enginetest.Run(t, enginetest.Open(t, "cpu"), func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		op := &kiln.Op{
			Name: "Times", Compute: func(_, _ []*kiln.Array) error { return nil },
			Compose: func(x ...kiln.Tensor) []kiln.Tensor { return []kiln.Tensor{x[0].Mul(in[1])} },
		}
		return kiln.Grad(op.Apply(in[:1], in[0])[0].Sum(), in[1])
	}, []*kiln.Array{kiln.NewArray([]float32{1, 2}), kiln.NewArray([]float32{3, 4})})
	enginetest.Near(t, "the gradient", out[0], kiln.NewArray([]float32{1, 2}), 0)
}
