package layers

import (
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/nnet"
)

// Unbounded is the context of a component that looks at a whole utterance.
const Unbounded = math.MaxInt32 / 4

// Weights holds the variables of a component by name. A nested network's have its number and their component's in
// front, as in "1.0.bias".
type Weights = map[string]*kiln.Var

// Layer is a component with its variables.
type Layer struct {
	*nnet.Component
	weights Weights
	prefix  string
}

// Chain is layers that feed one another.
type Chain []Layer

// Declare makes the variables of each component. One that is not trained is a buffer.
func Declare(n *nnet.Network) []Weights {
	all := make([]Weights, len(n.Components))
	for i, c := range n.Components {
		all[i] = Weights{}
		for l, p := range (Chain{{Component: c}}).params() {
			declare := kiln.NewParam
			if l.rule(p.Name).coef == 0 {
				declare = kiln.NewBuffer
			}
			all[i][l.prefix+p.Name] = declare(kiln.Float32, kiln.Values(kiln.NewArray(p.Data)), p.Shape...)
		}
	}
	return all
}

// Bind joins a network's components with the variables that [Declare] made for them, or with copies of those.
func Bind(n *nnet.Network, weights []Weights) Chain {
	c := make(Chain, len(n.Components))
	for i, component := range n.Components {
		c[i] = Layer{Component: component, weights: weights[i]}
	}
	return c
}

// New returns a network's layers, with variables of their own.
func New(n *nnet.Network) Chain { return Bind(n, Declare(n)) }

func (l Layer) variable(name string) *kiln.Var { return l.weights[l.prefix+name] }

func (l Layer) nested(i int) Chain {
	c := make(Chain, len(l.Nested[i].Components))
	for j, component := range l.Nested[i].Components {
		c[j] = Layer{component, l.weights, fmt.Sprintf("%s%d.%d.", l.prefix, i, j)}
	}
	return c
}

// all returns the layers, each followed by those nested in it.
func (c Chain) all() (layers Chain) {
	for _, l := range c {
		layers = append(layers, l)
		for i := range l.Nested {
			layers = append(layers, l.nested(i).all()...)
		}
	}
	return layers
}

func (c Chain) params() iter.Seq2[Layer, *nnet.Param] {
	return func(yield func(Layer, *nnet.Param) bool) {
		for _, l := range c.all() {
			for i := range l.Params {
				if !yield(l, &l.Params[i]) {
					return
				}
			}
		}
	}
}

// Vars returns the layers' variables.
func (c Chain) Vars() *kiln.VarSet {
	var all []*kiln.Var
	for l, p := range c.params() {
		all = append(all, l.variable(p.Name))
	}
	return kiln.Vars(all)
}

// Snapshot returns the network with the values that it has on an engine.
func (c Chain) Snapshot(eng *kiln.Engine) (*nnet.Network, error) {
	n := &nnet.Network{}
	for _, l := range c {
		component := *l.Component
		component.Params, component.Nested = slices.Clone(l.Params), slices.Clone(l.Nested)
		for i, p := range l.Params {
			values, err := eng.Get(l.variable(p.Name))
			if err == nil {
				component.Params[i].Data, err = kiln.Data[float32](values)
			}
			if err != nil {
				return nil, err
			}
		}
		for i := range l.Nested {
			var err error
			component.Nested[i], err = l.nested(i).Snapshot(eng)
			if err != nil {
				return nil, err
			}
		}
		n.Components = append(n.Components, &component)
	}
	return n, nil
}

// Fingerprint returns a number that changes when the weights, as they were read, have been trained.
func (c Chain) Fingerprint() (hash uint64) {
	const prime, sampled = 1099511628211, 256
	for _, p := range c.params() {
		for _, x := range p.Data[:min(len(p.Data), sampled)] {
			hash = (hash ^ uint64(math.Float32bits(x))) * prime
		}
	}
	return hash
}

// Has reports whether a layer, nested or not, is of one of these types.
func (c Chain) Has(types ...nnet.Type) bool {
	return slices.ContainsFunc(c.all(), func(l Layer) bool { return slices.Contains(types, l.Type) })
}

// Width returns the width of the frames that come out, given that of those that go in.
func (c Chain) Width(in int) int {
	if len(c) == 0 {
		return in
	}
	return c[len(c)-1].Out
}

// Context returns how many earlier and later frames an output depends on, up to [Unbounded].
func (c Chain) Context() (before, after int) {
	for _, l := range c {
		b, a := l.context()
		before, after = min(before+b, Unbounded), min(after+a, Unbounded)
	}
	return before, after
}

func (l Layer) context() (before, after int) {
	switch {
	case kinds[l.Type].whole:
		return Unbounded, Unbounded
	case l.Type == nnet.Splice:
		return max(0, -int(slices.Min(l.Offsets))), max(0, int(slices.Max(l.Offsets)))
	}
	for i := range l.Nested {
		b, a := l.nested(i).Context()
		before, after = max(before, b), max(after, a)
	}
	return before, after
}

// Split cuts c after its last layer that has a context. The rest works on each frame alone.
func (c Chain) Split() (ordered, framewise Chain) {
	for i, l := range slices.Backward(c) {
		if before, after := l.context(); before > 0 || after > 0 {
			return c[:i+1], c[i+1:]
		}
	}
	return nil, c
}

// SplitForShuffling is [Chain.Split] for training on shuffled frames. A MultiBasisComponent looks at other frames only
// to drop a basis that is hardly used, which a batch can tell as well as an utterance.
func (c Chain) SplitForShuffling() (ordered, framewise Chain) {
	for i, l := range slices.Backward(c) {
		if slices.ContainsFunc(Chain{l}.all(), func(l Layer) bool {
			return l.Type == nnet.Splice || kinds[l.Type].whole && l.Type != nnet.MultiBasis
		}) {
			return c[:i+1], c[i+1:]
		}
	}
	return nil, c
}

// Fixed returns how many layers at the start have no weight that would change under these settings.
func (c Chain) Fixed(s Settings) int {
	if i := slices.IndexFunc(c, func(l Layer) bool { return !NewDescent(Chain{l}, s).Idle() }); i >= 0 {
		return i
	}
	return len(c)
}

// WithoutLast returns c less its last layer if that is of one of these types, and whether it was.
func (c Chain) WithoutLast(types ...nnet.Type) (Chain, bool) {
	if n := len(c); n > 0 && slices.Contains(types, c[n-1].Type) {
		return c[:n-1], true
	}
	return c, false
}

// Forward maps rows of frames.
func (c Chain) Forward(x kiln.Tensor, r Rows) kiln.Tensor {
	for _, l := range c {
		x = kinds[l.Type].forward(l, x, r)
	}
	return x
}

// Pick returns some rows of the output, which must exist. It leaves the others out as early as it can.
func (c Chain) Pick(x kiln.Tensor, r Rows, wanted kiln.Tensor) kiln.Tensor {
	ordered, framewise := c.Split()
	if rest, spliced := ordered.WithoutLast(nnet.Splice); spliced {
		x = r.splice(rest.Forward(x, r), ordered[len(rest)].Offsets, wanted)
	} else {
		x = TakeRows(ordered.Forward(x, r), wanted)
	}
	return framewise.Forward(x, Rows{Nnet1: r.Nnet1})
}
