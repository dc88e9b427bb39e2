package bench

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/kiln/kiln"
)

// Case is a workload in a precision.
type Case struct {
	Name string
	// Batch is the number of examples in a step. Parse gives the workload's own.
	Batch int
	// Inference leaves out the loss, the gradients and the update.
	Inference bool

	workload  workload
	precision kiln.Precision
	bits      int // of quantized weights, or 0
	// withScores makes inference return all its scores, after its one number.
	withScores bool
}

var sets = map[string][]string{
	"classic": {
		"dnn:tf32", "dnn:bf16", "cnn:tf32", "resnet18:bf16", "resnet50:bf16", "c3d:bf16", "lstm:tf32", "gpt2:bf16",
	},
	"modern": {
		"llama:bf16", "lora:bf16", "bert:bf16", "conformer:bf16", "embed:bf16", "decode1:bf16", "decode32:bf16",
	},
}

// DefaultCases returns the cases that are timed on a GPU, or on a CPU, when none is named.
func DefaultCases(gpu bool) []string {
	if gpu {
		return slices.Clone(sets["classic"])
	}
	return []string{"dnn:fp32", "cnn:fp32"}
}

// Names returns the sets and the standard cases.
func Names() []string {
	names := slices.Sorted(maps.Keys(sets))
	onCPU := []string{"embed:fp32", "embed:int8", "prompt:int8", "prompt:int4", "token:int8", "token:int4"}
	return slices.Concat(names, DefaultCases(false), onCPU, Expand(names))
}

// Expand replaces the name of each set, "classic" or "modern", by its cases, and keeps the first of any repeats.
func Expand(names []string) (cases []string) {
	for _, name := range names {
		members, isSet := sets[name]
		if !isSet {
			members = []string{name}
		}
		for _, member := range members {
			if !slices.Contains(cases, member) {
				cases = append(cases, member)
			}
		}
	}
	return cases
}

// Parse reads a name such as "dnn:tf32".
func Parse(name string) (Case, error) {
	kind, precision, found := strings.Cut(name, ":")
	w, known := workloads[kind]
	if known && !found {
		return Case{}, fmt.Errorf("the case %q needs a precision, as in %[1]s:bf16 or %[1]s:fp32", name)
	}
	if !known {
		names := strings.Join(slices.Sorted(maps.Keys(workloads)), ", ")
		return Case{}, fmt.Errorf(
			"unknown case %q: give classic, modern, or a workload (%s) and a precision, as in dnn:tf32", name, names)
	}
	c := Case{Name: name, Batch: w.batch, workload: w, bits: map[string]int{"int8": 8, "int4": 4}[precision]}
	if c.bits > 0 && !w.quantizes {
		return c, fmt.Errorf("unknown case %q: only the workloads for inference come in int8 and int4", name)
	} else if c.bits > 0 {
		return c, nil
	}
	return c, c.precision.UnmarshalText([]byte(precision))
}

// ScaleBatch multiplies the batch size, to the nearest whole number that is at least 1.
func (c *Case) ScaleBatch(factor float64) {
	c.Batch = int(min(max(math.Round(float64(c.Batch)*factor), 1), math.MaxInt32))
}

// Trial is a case on an engine, with its data there.
type Trial struct {
	Params  int
	program *kiln.Program
	inputs  []*kiln.Array
	outputs []*kiln.Array // of the latest step
}

// Start builds the case's model and puts its data on the device.
func (c Case) Start(eng *kiln.Engine, opts ...kiln.CompileOption) (*Trial, error) {
	if err := c.workload.checkBatch(c.Batch); err != nil {
		return nil, err
	}
	if c.bits > 0 && eng.GPU() != nil {
		c.precision = kiln.BF16
	}
	task := c.workload.build(c.Batch, c.precision)
	t := &Trial{Params: countParams(task.model)}
	if c.bits > 0 {
		if err := quantize(eng, task.model.(quantizable), c.bits); err != nil {
			return nil, err
		}
	}
	for _, a := range c.workload.data(rand.New(rand.NewPCG(1, 2)), c.Batch) {
		uploaded, err := eng.Upload(a)
		if err != nil {
			return nil, err
		}
		t.inputs = append(t.inputs, uploaded)
	}
	step, mode := c.step(task)
	t.program = eng.Compile(step, append(slices.Clip(opts), kiln.WithPrecision(c.precision), mode)...)
	return t, nil
}

func (c Case) step(task task) (kiln.Step, kiln.Mode) {
	if c.workload.optimizer != nil && !c.Inference {
		opt := c.workload.optimizer(kiln.Vars(task.model))
		return func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			loss := task.result(task.scores(in), in)
			opt.Minimize(loss)
			return []kiln.Tensor{loss}
		}, kiln.Training()
	}
	if c.workload.optimizer != nil {
		task.result = mean // one number, so that no time goes to copying scores out
	}
	return func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		scores := task.scores(in)
		if c.withScores {
			return []kiln.Tensor{task.result(scores, in), scores}
		}
		return []kiln.Tensor{task.result(scores, in)}
	}, kiln.Inference()
}

// Steps takes one step or more, and waits for the last one's loss.
func (t *Trial) Steps(ctx context.Context, count int) (loss float64, err error) {
	for range count {
		t.outputs, err = t.program.Run(ctx, t.inputs...)
		if err != nil {
			return 0, err
		}
	}
	return t.outputs[0].Float()
}

func countParams(model any) (count int) {
	for _, v := range kiln.Vars(model).Params().All() {
		size := 1
		for _, n := range v.Shape() {
			size *= n
		}
		count += size
	}
	return count
}
