package conformance

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/nv/sim"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

// These tests have a simulated library refuse work. The results must still be the reference's.

// declining is sim.Inside with an empty cache.
func declining(t *testing.T, options ...sim.Option) bool {
	t.Helper()
	return sim.Inside(t, append(options, sim.Option("KILN_CACHE="+t.TempDir()))...)
}

// agrees runs a step three times on the GPU and on the reference, and returns all that the GPU's engine logged.
func agrees(t *testing.T, step kiln.Step, tolerance float64, in arrays, opts ...kiln.CompileOption) string {
	t.Helper()
	var log strings.Builder
	logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	got := et.Open(t, "cuda", kiln.Logger(logger)).Compile(step, opts...)
	want := et.Open(t, "ref").Compile(step, opts...)
	for range 3 { // a GPU launches step by step, then captures, then replays
		compare(t, et.Call(t, got, in...), et.Call(t, want, in...), tolerance)
	}
	return log.String()
}

func logged(t *testing.T, log, text string) {
	t.Helper()
	if !strings.Contains(log, text) {
		t.Errorf("the log lacks %q:\n%s", text, log)
	}
}

func lstm() formula {
	layer := nn.NewLSTM(3, 16)
	return func(in ...tensor) tensors {
		y, _ := layer.Run(in[0], nn.RecurrentState{}, tensor{})
		return append(tensors{y}, kiln.Grad(weighted(tensors{y}), in[0], kiln.Vars(layer))...)
	}
}

// NVRTC 12.0 does not know this instruction.
func TestRecurrentKernelDoesNotCompile(t *testing.T) {
	if declining(t, sim.NVRTCRejects("st.async")) {
		log := agrees(t, lstm().step, et.TolTF32, arrays{et.Random(1, 4, 5, 3)}, kiln.WithPrecision(kiln.TF32))
		logged(t, log, "implementation=recurrent")
	}
}

func TestDepthwiseKernelDoesNotCompile(t *testing.T) {
	if declining(t, sim.NVRTCRejects("D::T")) {
		c := layers["conv depthwise"]
		logged(t, agrees(t, formula(c.f.withGradients).step, et.TolF32, c.inputs()), "implementation=depthwise")
	}
}

func TestNoKernelCompiles(t *testing.T) {
	if !declining(t, sim.NVRTCRejects("__global__")) {
		return
	}
	p := et.Open(t, "cuda").Compile(one(func(in ...tensor) tensor { return in[0].Exp() }).step)
	_, err := p.Run(t.Context(), et.Random(1, 3))
	if err == nil || !strings.Contains(err.Error(), "is not supported") {
		t.Errorf("got %v, want the compiler's log", err)
	}
}

func TestBLASDeclinesALargeBatch(t *testing.T) {
	if declining(t, sim.BLASMaxBatch(65535)) {
		product := one(func(in ...tensor) tensor { return in[0].MatMul(in[1]) })
		agrees(t, formula(product.withGradients).step, et.TolF32,
			arrays{et.Random(1, 70000, 2, 3), et.Random(2, 70000, 3, 2)})
	}
}

func TestBLASDeclinesEveryProduct(t *testing.T) {
	if !declining(t, sim.BLASMaxBatch(0)) {
		return
	}
	for precision, tolerance := range map[kiln.Precision]float64{kiln.FP32: et.TolF32, kiln.BF16: et.TolBF16} {
		t.Run("training in "+precision.String(), func(t *testing.T) { // with a bias, and accumulating in place
			model := nn.Sequential{nn.NewLinear(8, 16), nn.NewLinear(16, 16), nn.Tanh, nn.NewLinear(16, 5)}
			opt := optim.NewSGD(kiln.Vars(model), 0.1, optim.Momentum(0.9))
			agrees(t, func(_ *kiln.Graph, in ...tensor) tensors {
				scores := model.Forward(in[0])
				opt.Minimize(nn.CrossEntropy(scores, in[1]))
				return tensors{scores}
			}, tolerance, arrays{et.Random(1, 6, 8), et.Indexes(1, 5, 6)},
				kiln.Training(), kiln.WithPrecision(precision))
		})
	}
	t.Run("views", func(t *testing.T) {
		agrees(t, formula(func(in ...tensor) tensors {
			a, b := in[0], in[1]
			return tensors{
				b.T().MatMul(a.T()), a.Slice(1, 1, 20).MatMul(b.Slice(0, 3, 22)),
				a.Reshape(4, 10, 3, 8).Transpose(1, 2).MatMul(b.Reshape(3, 8, 16)).Transpose(1, 2).Flatten(2, 3),
			}
		}).step, et.TolF32, arrays{et.Random(1, 40, 24), et.Random(2, 24, 16)})
	})
	t.Run("in a loop", func(t *testing.T) { agrees(t, lstm().step, et.TolF32, arrays{et.Random(1, 4, 5, 3)}) })
}

func TestCuDNNFails(t *testing.T) {
	for stage, message := range map[string]string{
		"create": `level=WARN msg="convolutions and attention run without cuDNN`,
		"graph":  "no engine takes the graph",
		"plan":   "the engine does not build",
	} {
		t.Run(stage, func(t *testing.T) {
			if declining(t, sim.DNNFails(stage)) {
				c := layers["conv 2d"]
				logged(t, agrees(t, formula(c.f.withGradients).step, et.TolF32, c.inputs()), message)
			}
		})
	}
}

// The cache then says that cuDNN has an engine, and names its plan.
func TestLibrariesFailAfterTheyHaveWorked(t *testing.T) {
	if !declining(t) {
		return
	}
	c := layers["conv 2d"]
	step := formula(c.f.withGradients).step
	agrees(t, step, et.TolF32, c.inputs())
	for _, options := range [][]sim.Option{
		{sim.DNNFails("plan")}, {sim.DNNFails("create")}, {sim.DNNFails("plan"), sim.BLASMaxBatch(0)},
	} {
		for _, option := range options {
			option.Set(t)
		}
		agrees(t, step, et.TolF32, c.inputs())
	}
}
