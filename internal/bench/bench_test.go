package bench

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/nv/sim"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestABatchTooLargeForTheHostIsRefused(t *testing.T) {
	for _, batch := range []int{1 << 40, math.MaxInt} {
		c := Case{Batch: batch, workload: workloads["dnn"]}
		if _, err := c.Start(enginetest.Open(t, "cpu")); err == nil || !strings.Contains(err.Error(), "smaller batch") {
			t.Errorf("a batch of %d: got %v", batch, err)
		}
	}
}

func TestSetsExpandToCasesThatParse(t *testing.T) {
	cases := Expand([]string{"bert:bf16", "classic", "modern"})
	if len(cases) != 15 || cases[0] != "bert:bf16" || cases[1] != "dnn:tf32" {
		t.Errorf("got %v", cases)
	}
	for _, name := range cases {
		if _, err := Parse(name); err != nil {
			t.Error(err)
		}
	}
}

func TestScaleBatch(t *testing.T) {
	for _, test := range []struct {
		batch  int
		factor float64
		want   int
	}{{32, 0.5, 16}, {4, 2, 8}, {1, 0.5, 1}, {1, 0.1, 1}, {4, math.Inf(1), math.MaxInt32}} {
		c := Case{Batch: test.batch}
		c.ScaleBatch(test.factor)
		if c.Batch != test.want {
			t.Errorf("%d times %v is %d, want %d", test.batch, test.factor, c.Batch, test.want)
		}
	}
}

// The counts are those of the PyTorch programs. A model holds no values, so this allocates no weights.
func TestParameterCounts(t *testing.T) {
	want := map[string]int{
		"dnn": 28031928, "cnn": 421642, "resnet18": 11173962, "resnet50": 25557032, "c3d": 1137957, "lstm": 6876088,
		"gpt2": 124475904, "llama": 494005120, "lora": 1247086592, "bert": 108695042, "conformer": 20307444,
		"embed": 22417922, "decode1": 1235814400, "decode32": 1235814400, "prompt": 494005120, "token": 494005120,
	}
	for name, w := range workloads {
		if got := countParams(w.build(w.batch, kiln.BF16).model); got != want[name] {
			t.Errorf("%s has %d parameters, want %d", name, got, want[name])
		}
	}
	lora := workloads["lora"]
	if got := countParams(lora.optimizer(kiln.Vars(lora.build(1, kiln.BF16).model)).Params()); got != 11272192 {
		t.Errorf("lora trains %d parameters, want those of its adapters", got)
	}
}

// A fast step counts only if ten of them give the results of ten unfused, untuned ones.
func TestTunedStepsGivePlainResults(t *testing.T) {
	for _, name := range Expand([]string{"classic", "modern"}) {
		t.Run(name, func(t *testing.T) {
			if slices.Contains(sets["classic"], name) { // the others would not fit side by side
				t.Parallel()
			}
			enginetest.Open(t, "cuda")
			if sim.Active() {
				testenv.Need(t, "real-gpu", errors.New("the simulator would take hours"))
			}
			c, err := Parse(name)
			if err != nil {
				t.Fatal(err)
			}
			compareWithPlain(t, "cuda", c)
		})
	}
}

var tinyLlama = llamaSize{vocabulary: 50, width: 32, heads: 4, keyHeads: 2, inner: 48, depth: 2}

func TestTinyModelsGivePlainResults(t *testing.T) {
	encoder := bertSize{vocabulary: 50, length: 8, width: 16, heads: 2, depth: 2, dropout: 0.1}
	speech := conformerSize{width: 8, heads: 2, taps: 3, depth: 2, classes: 7, dropout: 0.1}
	for kind, w := range map[string]workload{
		"llama": trainingLlama(2, 8, tinyLlama), "lora": adaptingLlama(2, 8, tinyLlama, 4),
		"decode": decoding(3, 1, 4, 8, tinyLlama), "bert": trainingBert(3, encoder), "embed": embedding(3, encoder),
		"conformer": recognizing(3, 48, 3, speech),
	} {
		for _, precision := range []kiln.Precision{kiln.FP32, kiln.BF16} {
			name := fmt.Sprint(kind, ":", precision)
			t.Run(name, func(t *testing.T) {
				compareWithPlain(t, "cpu", Case{Name: name, Batch: w.batch, workload: w, precision: precision})
			})
		}
	}
}

// compareWithPlain takes ten steps each way from the same seed, and compares the losses, or for inference the scores.
func compareWithPlain(t *testing.T, device string, c Case) {
	t.Helper()
	tolerance := map[kiln.Precision]float64{
		kiln.FP32: enginetest.TolF32, kiln.TF32: enginetest.TolTF32, kiln.BF16: enginetest.TolBF16,
	}[c.precision]
	c.withScores = c.workload.optimizer == nil
	tuned, plain := tenSteps(t, device, c), tenSteps(t, device, c, kiln.Plain())
	defer func() {
		if t.Failed() {
			logRounding(t, device, c, tuned, plain)
		}
	}()
	if c.withScores {
		for step := range plain {
			enginetest.Near(t, fmt.Sprint("the scores of step ", step), tuned[step], plain[step], tolerance)
		}
		return
	}
	var got, want []float64
	for step := range plain {
		got = append(got, enginetest.Floats(t, tuned[step])...)
		want = append(want, enginetest.Floats(t, plain[step])...)
		if !(math.Abs(got[step]-want[step]) <= tolerance*(1+want[step])) {
			t.Errorf("step %d: the loss is %v, and %v unfused", step, got[step], want[step])
		}
	}
	t.Logf("tuned %.4f\nplain %.4f", got, want)
	// With dropout on a few random labels and no warm-up, BERT's loss need not fall in ten steps.
	if !strings.HasPrefix(c.Name, "bert:") && !(got[9] < got[0] && want[9] < want[0]) {
		t.Errorf("the loss did not fall")
	}
}

// logRounding tells a fault from rounding: it gives how far each way is from the same steps in float32.
func logRounding(t *testing.T, device string, c Case, tuned, plain []*kiln.Array) {
	t.Helper()
	c.precision = kiln.FP32
	exact := tenSteps(t, device, c)
	distances := func(steps []*kiln.Array) (each []float64) {
		for step := range steps {
			squares, want := 0.0, enginetest.Floats(t, exact[step])
			for i, x := range enginetest.Floats(t, steps[step]) {
				squares += (x - want[i]) * (x - want[i])
			}
			each = append(each, math.Sqrt(squares/float64(len(want))))
		}
		return each
	}
	t.Logf("from float32, by root mean square:\ntuned %.4f\nplain %.4f", distances(tuned), distances(plain))
}

// tenSteps returns each step's last output, and closes its engine so that the next one has the device's memory.
func tenSteps(t *testing.T, device string, c Case, opts ...kiln.CompileOption) (outputs []*kiln.Array) {
	t.Helper()
	eng := enginetest.Open(t, device)
	trial, err := c.Start(eng, opts...)
	if err != nil {
		t.Fatal(err)
	}
	for range 10 {
		if _, err := trial.Steps(t.Context(), 1); err != nil {
			t.Fatal(err)
		}
		outputs = append(outputs, trial.outputs[len(trial.outputs)-1].Cast(kiln.Float32))
	}
	if err := eng.Close(); err != nil {
		t.Fatal(err)
	}
	return outputs
}

func TestDecoderGivesTheScoresOfTheWholeSequence(t *testing.T) {
	model := newDecoder(tinyLlama, kiln.Float32, 2, 8)
	out := enginetest.Run(t, enginetest.Open(t, "cpu"), func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		model.Continue(in[0].Slice(1, 0, 4), g.Full(kiln.Int64, 0))
		next := model.Continue(in[0].Slice(1, 4, 5), g.Full(kiln.Int64, 4))
		return []kiln.Tensor{next, model.Model.Forward(in[0]).Slice(1, 4, 5)}
	}, []*kiln.Array{enginetest.Indexes(1, tinyLlama.vocabulary, 2, 5)})
	enginetest.Near(t, "the last token's scores", out[0], out[1], enginetest.TolF32)
}

func TestAQuantizedDecoderReadsNoFloatMatrix(t *testing.T) {
	size, peaks := llamaSize{vocabulary: 500, width: 128, heads: 4, keyHeads: 2, inner: 512, depth: 2}, map[int]int64{}
	for _, bits := range []int{0, 8, 4} {
		eng := enginetest.Open(t, "cpu")
		trial, err := Case{Batch: 1, workload: decoding(1, 1, 4, 8, size), bits: bits}.Start(eng)
		if err == nil {
			_, err = trial.Steps(t.Context(), 1)
		}
		if err != nil {
			t.Fatal(err)
		}
		_, peaks[bits] = eng.Memory()
	}
	if peaks[8] > peaks[0]/3 || peaks[4] >= peaks[8] {
		t.Errorf("the peaks, by bits, are %v", peaks)
	}
}
