package kiln_test

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/sim"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
	"github.com/kiln/kiln/nn"
)

// deepStep runs a step of twelve blocks with dropout, batch norms and a maximum. It returns the gradients and then the
// buffers, the peak of the memory, and the log.
func deepStep(
	t *testing.T, device string, marked bool, opts ...kiln.CompileOption,
) (results []*kiln.Array, peak int64, log string, err error) {
	var said strings.Builder
	eng := enginetest.Open(t, device, kiln.Logger(slog.New(slog.NewTextHandler(&said, nil))))
	if eng.GPU() != nil && sim.Active() {
		testenv.Need(t, "real-gpu", errors.New("the simulator would take an hour"))
	}
	rows := map[string]int{"cpu": 1 << 10, "cuda": 1 << 19}[device] // so many that the libraries' workspaces are little
	var blocks []nn.Sequential
	for range 12 {
		blocks = append(blocks, nn.Sequential{
			nn.NewLayerNorm(16), nn.NewLinear(16, 64), nn.NewBatchNorm(64), nn.GELU, nn.Dropout(0.3),
			nn.NewLinear(64, 16),
		})
	}
	results, err = eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		x := in[0]
		for _, block := range blocks {
			apply := func() { x = x.Add(block.Forward(x)) }
			if marked {
				g.Recompute(apply)
			} else {
				apply()
			}
		}
		return kiln.Grad(x.Max(1).Mean(), kiln.Vars(blocks).Params())
	}, append(opts, kiln.Training(), kiln.WithPrecision(kiln.FP32))...).Run(t.Context(), enginetest.Random(1, rows, 16))
	if err != nil {
		return nil, 0, "", err
	}
	for _, v := range kiln.Vars(blocks).All() {
		value, err := eng.Get(v)
		if err != nil {
			t.Fatal(err)
		}
		results = append(results, value)
	}
	_, peak = eng.Memory()
	return results, peak, said.String(), nil
}

func TestRecomputingSavesMemoryAndChangesNothing(t *testing.T) {
	for _, device := range []string{"cpu", "cuda"} {
		t.Run(device, func(t *testing.T) {
			want, whole, _, err := deepStep(t, device, false)
			if err != nil {
				t.Fatal(err)
			}
			for _, marked := range []bool{true, false} {
				opts := map[bool][]kiln.CompileOption{false: {kiln.MemoryLimit(whole / 2)}}[marked]
				got, peak, log, err := deepStep(t, device, marked, opts...)
				if err != nil {
					t.Fatal(err)
				}
				for i := range want {
					enginetest.Near(t, fmt.Sprint("result ", i), got[i], want[i], 1e-5)
				}
				t.Log(marked, peak, whole, log)
				if peak > whole*11/20 || strings.Contains(log, "longer") == marked {
					t.Errorf("marked %t: the peak is %d of %d, and the log %q", marked, peak, whole, log)
				}
			}
		})
	}
}

func TestScoresThatDoNotFitAreTakenInChunks(t *testing.T) {
	const batch, length, width, classes = 3, 2100, 16, 8195
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		if eng.GPU() != nil && sim.Active() {
			testenv.Need(t, "real-gpu", errors.New("the simulator would take minutes"))
		}
		device, in := eng.Device(), []*kiln.Array{enginetest.Indexes(1, classes, batch, length)}
		step := func(opts ...kiln.CompileOption) ([]*kiln.Array, int64) {
			eng := enginetest.Open(t, device)
			model := nn.Sequential{
				nn.NewEmbedding(classes, width), nn.NewLayerNorm(width), nn.NewLinear(width, classes),
			}
			results := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
				loss := nn.CrossEntropy(model.Forward(in[0]).Flatten(0, 1), in[0].Flip(1).Reshape(-1),
					nn.IgnoreIndex(7), nn.LabelSmoothing(0.1))
				return append(kiln.Grad(loss.Mul(length), kiln.Vars(model).Params()), loss)
			}, in, opts...)
			_, peak := eng.Memory()
			return results, peak
		}
		for precision, tolerance := range map[kiln.Precision]float64{
			kiln.FP32: enginetest.TolF32, kiln.BF16: enginetest.TolBF16,
		} {
			want, whole := step(kiln.WithPrecision(precision))
			got, peak := step(kiln.WithPrecision(precision), kiln.MemoryLimit(whole*2/3))
			for i := range want {
				enginetest.Near(t, fmt.Sprint("in ", precision, ", result ", i), got[i], want[i], tolerance)
			}
			if peak > whole*2/3 {
				t.Errorf("in %v the peak is %d of %d", precision, peak, whole)
			}
			t.Log(precision, peak>>20, whole>>20)
		}
	})
}

func TestAStepThatCannotFitItsLimitSaysWhatItNeeds(t *testing.T) {
	_, _, _, err := deepStep(t, "cpu", false, kiln.MemoryLimit(200<<10))
	if !errors.Is(err, cuda.ErrOutOfMemory) || !strings.Contains(err.Error(), "more than its limit") {
		t.Errorf("got %v", err)
	}
}

func TestAStepFitsInWhatItsRefusalNames(t *testing.T) {
	head, in := nn.NewLinear(8, 1001), []*kiln.Array{enginetest.Random(1, 4096, 8), enginetest.Indexes(2, 1001, 4096)}
	prepare := func(mib int64) error {
		return enginetest.Open(t, "cpu").Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return kiln.Grad(nn.CrossEntropy(head.Forward(in[0]), in[1]), in[0], kiln.Vars(head))
		}, kiln.WithPrecision(kiln.BF16), kiln.MemoryLimit(mib<<20)).Prepare(t.Context(), in...)
	}
	var variables, working int64
	_, needs, _ := strings.Cut(fmt.Sprint(prepare(4)), "needs ")
	_, err := fmt.Sscanf(needs, "%d MiB for its weights and other variables and %d", &variables, &working)
	if err != nil {
		t.Fatalf("%q: %v", needs, err)
	}
	for mib := variables + working; mib < 2*working; mib += 3 {
		if err := prepare(mib); err != nil {
			t.Errorf("it needs %d + %d MiB, but under a limit of %d: %v", variables, working, mib, err)
		}
	}
}

// PyTorch's users give a language model's scores as [batch, classes, tokens].
func TestTransposedScoresGoInChunks(t *testing.T) {
	const batch, length, classes, limit = 2, 2048, 8195, 100 << 20
	head := nn.NewLinear(8, classes)
	in := []*kiln.Array{enginetest.Random(1, batch, length, 8), enginetest.Indexes(2, classes, batch, length)}
	step := func(transposed bool) kiln.Step {
		return func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			scores, labels := head.Forward(in[0]).Transpose(1, 2), in[1]
			if !transposed {
				scores, labels = scores.Transpose(1, 2).Flatten(0, 1), labels.Reshape(-1)
			}
			losses := nn.CrossEntropy(scores, labels, nn.ReduceNone())
			return append(kiln.Grad(losses.Sum(), in[0]), losses.Add(labels).Reshape(batch, length))
		}
	}
	want := enginetest.Run(t, enginetest.Open(t, "cpu"), step(false), in)
	p := enginetest.Open(t, "cpu").Compile(step(true), kiln.MemoryLimit(limit))
	for i, got := range enginetest.Call(t, p, in...) {
		enginetest.Near(t, fmt.Sprint("result ", i), got, want[i], enginetest.TolF32)
	}

	labels := make([]int32, batch*length)
	labels[length+5] = classes
	out, err := p.Run(t.Context(), in[0], kiln.NewArray(labels, batch, length))
	if err == nil {
		_, err = kiln.Data[float32](out[0])
	}
	if err == nil || !strings.Contains(err.Error(), "at [1 5]") {
		t.Errorf("a label that is no class gives %v", err)
	}
}
