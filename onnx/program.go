package onnx

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/arrays"
)

// keptVariants is how many sets of shape-deciding values a program stays compiled for.
const keptVariants = 32

// Program runs a model on arrays that are keyed by the graph's names. It is compiled for each set of input shapes
// and, where the values of an input decide a shape, for each set of those values, of which it keeps the last 32.
type Program struct {
	model  *Model
	engine *kiln.Engine
	opts   []kiln.CompileOption

	mu       sync.Mutex
	closed   bool
	variants []*variant // the most recently used last
}

type variant struct {
	key     string
	program *kiln.Program
	users   int // the list that holds it, and each run
}

// Compile returns the model's program on an engine. Nothing is traced until the first run, which returns any error.
func (m *Model) Compile(eng *kiln.Engine, opts ...kiln.CompileOption) *Program {
	return &Program{model: m, engine: eng, opts: slices.Clone(opts)}
}

// Run is [kiln.Program.Run] with an array for each of the model's inputs, and one for each of its outputs.
func (p *Program) Run(ctx context.Context, inputs map[string]*kiln.Array) (map[string]*kiln.Array, error) {
	switch {
	case !p.model.loaded():
		return nil, errors.New(notLoaded)
	case p.engine == nil:
		return nil, errors.New("the engine is nil")
	}
	plan := p.model.plan
	if err := p.checkNames(inputs); err != nil {
		return nil, fmt.Errorf("%s: %w", plan.File, err)
	}
	var key []byte
	var in []*kiln.Array
	fixed := make([]*kiln.Array, len(plan.Inputs))
	for i, v := range plan.Inputs {
		a := inputs[v.Name]
		if in = append(in, a); !plan.Deciding[v.Name] {
			continue
		}
		data, err := arrays.Bytes(a)
		if err != nil {
			return nil, fmt.Errorf("%s: the input %q: %w", plan.File, v.Name, err)
		}
		t := ir.Type{DType: ir.DType(a.DType()), Shape: a.Shape()}
		key, fixed[i] = append(fmt.Append(key, t), data...), arrays.New(t, data)
	}
	v, err := p.acquire(string(key), fixed)
	if err != nil {
		return nil, err
	}
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		v.release()
	}()
	out, err := v.program.Run(ctx, in...)
	if err != nil {
		return nil, err
	}
	named := make(map[string]*kiln.Array, len(out))
	for i, a := range out {
		named[plan.Graph.Outputs[i].Name] = a
	}
	return named, nil
}

func (p *Program) checkNames(inputs map[string]*kiln.Array) error {
	var names, missing []string
	for _, v := range p.model.plan.Inputs {
		if names = append(names, v.Name); inputs[v.Name] == nil {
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

// acquire returns the program in which some inputs have fixed values.
func (p *Program) acquire(key string, fixed []*kiln.Array) (*variant, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, errors.New("the program is closed")
	}
	var v *variant
	if i := slices.IndexFunc(p.variants, func(v *variant) bool { return v.key == key }); i >= 0 {
		v = p.variants[i]
		p.variants = slices.Delete(p.variants, i, i+1)
	} else {
		v = &variant{key: key, users: 1, program: p.engine.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			in = slices.Clone(in)
			for i, a := range fixed {
				if a != nil {
					in[i] = g.Const(a)
				}
			}
			return p.model.Apply(g, in...)
		}, p.opts...)}
	}
	if p.variants = append(p.variants, v); len(p.variants) > keptVariants {
		p.variants[0].release()
		p.variants = slices.Delete(p.variants, 0, 1)
	}
	v.users++
	return v, nil
}

func (v *variant) release() {
	if v.users--; v.users == 0 {
		v.program.Close()
	}
}

// Close releases the program's kernels and working memory. Closing the engine does so too.
func (p *Program) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, v := range p.variants {
		v.release()
	}
	p.closed, p.variants = true, nil
}
