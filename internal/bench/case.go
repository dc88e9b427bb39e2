package bench

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// Case is a workload in a precision.
type Case struct {
	Name string
	// Batch replaces the workload's own batch size, unless it is 0.
	Batch int
	// Inference leaves out the loss, the gradients and the update.
	Inference bool

	workload  workload
	precision kiln.Precision
}

// Parse reads a name such as "dnn:tf32".
func Parse(name string) (Case, error) {
	kind, precision, found := strings.Cut(name, ":")
	w, known := workloads[kind]
	if !found || !known {
		names := strings.Join(slices.Sorted(maps.Keys(workloads)), ", ")
		return Case{}, fmt.Errorf("unknown case %q: give a workload (%s) and a precision, as in dnn:tf32", name, names)
	}
	c := Case{Name: name, Batch: w.batch, workload: w}
	return c, c.precision.UnmarshalText([]byte(precision))
}

// Trial is a case on an engine, with its data there.
type Trial struct {
	Params  int
	program *kiln.Program
	inputs  []*kiln.Array
}

// Start builds the case's model and puts its data on the device.
func (c Case) Start(eng *kiln.Engine, opts ...kiln.CompileOption) (*Trial, error) {
	if err := c.workload.checkBatch(c.Batch); err != nil {
		return nil, err
	}
	t, model := &Trial{}, c.workload.model()
	t.Params = countParams(model)
	for _, a := range c.workload.data(c.Batch) {
		uploaded, err := eng.Upload(a)
		if err != nil {
			return nil, err
		}
		t.inputs = append(t.inputs, uploaded)
	}
	opts = append(opts, kiln.WithPrecision(c.precision))
	if c.Inference {
		t.program = eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{model.Forward(in[0]).Mean()} // one number, so that no time goes to copying scores out
		}, opts...)
		return t, nil
	}
	opt := c.workload.optimizer(kiln.Vars(model))
	t.program = eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		scores := model.Forward(in[0])
		loss := nn.CrossEntropy(scores.Flatten(0, -2), in[1])
		opt.Minimize(loss)
		return []kiln.Tensor{loss}
	}, append(opts, kiln.Training())...)
	return t, nil
}

// Steps takes one step or more, and waits for the last one's loss.
func (t *Trial) Steps(ctx context.Context, count int) (loss float64, err error) {
	var out []*kiln.Array
	for range count {
		if out, err = t.program.Run(ctx, t.inputs...); err != nil {
			return 0, err
		}
	}
	return out[0].Float()
}

func countParams(model nn.Layer) (count int) {
	for _, v := range kiln.Vars(model).Params().All() {
		size := 1
		for _, n := range v.Shape() {
			size *= n
		}
		count += size
	}
	return count
}
