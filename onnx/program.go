package onnx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/onnx/arrays"
	"github.com/kiln/kiln/internal/onnx/ops"
	"github.com/kiln/kiln/internal/onnx/wire"
)

// keptVariants is how many sets of shape-deciding values each part of a program stays compiled for.
const keptVariants = 32

// Program runs a model on arrays that are keyed by the graph's names. It is compiled for each set of input shapes
// and, where values decide a shape, for each set of those values, of which it keeps the last 32. If the model computes
// such values, it runs in parts, and each is compiled when those before it have run.
type Program struct {
	model  *Model
	engine *kiln.Engine
	opts   []kiln.CompileOption
	parts  []*ops.Part

	mu       sync.Mutex
	closed   bool
	variants map[*ops.Part][]*variant // the most recently used last
}

type variant struct {
	key     string
	program *kiln.Program
	users   int // the list that holds it, and each run
}

// Compile returns the model's program on an engine. Nothing is traced until the first run, which returns any error.
func (m *Model) Compile(eng *kiln.Engine, opts ...kiln.CompileOption) *Program {
	p := &Program{model: m, engine: eng, opts: slices.Clone(opts), variants: map[*ops.Part][]*variant{}}
	switch {
	case !m.loaded():
	case slices.ContainsFunc(opts, isBucket): // which counts the inputs and results of the whole
		p.parts = []*ops.Part{m.plan.Whole()}
	default:
		p.parts = m.plan.Parts
	}
	return p
}

func isBucket(o kiln.CompileOption) bool {
	switch o.(type) {
	case kiln.Bucket, *kiln.Bucket:
		return true
	}
	return false
}

// Run is [kiln.Program.Run] with an array for each of the model's inputs, and one for each of its outputs.
func (p *Program) Run(ctx context.Context, inputs map[string]*kiln.Array) (map[string]*kiln.Array, error) {
	switch {
	case !p.model.loaded():
		return nil, errors.New(notLoaded)
	case p.engine == nil:
		return nil, errors.New("the engine is nil")
	}
	plan, r := p.model.plan, &run{Program: p, values: map[string]held{}}
	if err := p.checkNames(inputs); err != nil {
		return nil, fmt.Errorf("%s: %w", plan.File, err)
	}
	for _, v := range plan.Inputs {
		a := inputs[v.Name]
		r.values[v.Name] = single(a)
		if slices.ContainsFunc(p.opts, isBucket) { // the trace checks it, once it is padded
			continue
		}
		if err := plan.Admit(v, arrays.TypeOf(a)); err != nil {
			return nil, fmt.Errorf("%s: %w", plan.File, cmp.Or(a.Wait(ctx), err))
		}
	}
	if err := r.all(ctx, p.parts); err != nil {
		return nil, err
	}
	named := make(map[string]*kiln.Array, len(plan.Graph.Outputs))
	for _, v := range plan.Graph.Outputs {
		y := r.values[v.Name]
		if y.sequence {
			return nil, fmt.Errorf("%s: the output %q is a sequence", plan.File, v.Name)
		}
		named[v.Name] = y.arrays[0]
		if slices.ContainsFunc(plan.Inputs, func(in wire.Value) bool { return inputs[in.Name] == y.arrays[0] }) {
			data, err := arrays.Bytes(y.arrays[0]) // the caller may reuse its inputs
			if err != nil {
				return nil, err
			}
			named[v.Name] = arrays.New(arrays.TypeOf(y.arrays[0]), data)
		}
	}
	return named, nil
}

// call runs a part that is traced, compiled for the values that decide its shapes.
func (p *Program) call(ctx context.Context, part *ops.Part, values []held) ([]*kiln.Array, error) {
	var key []byte
	var layout []int
	var in, fixed []*kiln.Array
	for i, x := range values {
		layout = append(layout, ops.Single)
		if x.sequence {
			layout[i], key = len(x.arrays), fmt.Append(key, i, len(x.arrays), ";")
		}
		for _, a := range x.arrays {
			in, fixed = append(in, a), append(fixed, nil)
			if !part.Decides(part.Reads[i]) {
				continue
			}
			data, err := arrays.Bytes(a)
			if err != nil {
				return nil, fmt.Errorf("%s: the input %q: %w", p.model.plan.File, part.Reads[i], err)
			}
			t := arrays.TypeOf(a)
			key, fixed[len(in)-1] = append(fmt.Append(key, t), data...), arrays.New(t, data)
		}
	}
	v, err := p.acquire(part, string(key), func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		in = slices.Clone(in)
		for i, a := range fixed {
			if a != nil {
				in[i] = g.Const(a)
			}
		}
		return part.Trace(g, p.model.Weights, layout, in)
	})
	if err != nil {
		return nil, err
	}
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		v.release()
	}()
	return v.program.Run(ctx, in...)
}

func (p *Program) checkNames(inputs map[string]*kiln.Array) error {
	var names, missing []string
	for _, v := range p.model.plan.Inputs {
		names = append(names, v.Name)
		if inputs[v.Name] == nil {
			missing = append(missing, v.Name)
		}
	}
	if len(missing) == 0 && len(inputs) == len(names) {
		return nil
	}
	err := fmt.Errorf("the model takes the inputs %q, and was given %q", names, slices.Sorted(maps.Keys(inputs)))
	if len(missing) > 0 {
		err = fmt.Errorf("no array for %q: %w", missing, err)
	}
	return err
}

// acquire returns a part's program for a key, which it makes from the step if there is none.
func (p *Program) acquire(part *ops.Part, key string, step kiln.Step) (*variant, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, errors.New("the program is closed")
	}
	var v *variant
	kept := p.variants[part]
	if i := slices.IndexFunc(kept, func(v *variant) bool { return v.key == key }); i >= 0 {
		v = kept[i]
		kept = slices.Delete(kept, i, i+1)
	} else {
		v = &variant{key: key, users: 1, program: p.engine.Compile(step, p.opts...)}
	}
	if len(kept) == keptVariants {
		kept[0].release()
		kept = slices.Delete(kept, 0, 1)
	}
	p.variants[part] = append(kept, v)
	v.users++
	return v, nil
}

func (v *variant) release() {
	v.users--
	if v.users == 0 {
		v.program.Close()
	}
}

// Close releases the program's kernels and working memory. Closing the engine does so too.
func (p *Program) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, kept := range p.variants {
		for _, v := range kept {
			v.release()
		}
	}
	p.closed, p.variants = true, nil
}
