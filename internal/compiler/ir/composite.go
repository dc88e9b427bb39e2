package ir

// Composite is an op that is defined by others. It stays whole until a back end claims it for a fast kernel or
// expands it. A pointer type is known by its address, and any other by its printed value.
type Composite interface {
	Name() string
	// Expand computes the results from the inputs with other ops.
	Expand(in []*Node) []*Node
}

// Differentiable is a composite with a gradient of its own. Any other takes that of its expansion.
type Differentiable interface {
	Composite
	// Grad returns a gradient, or nil, for each input. An element of dy is nil if that result has none.
	// If Grad returns nil altogether, the expansion's gradient is used.
	Grad(in, y, dy []*Node) []*Node
}

// Apply makes a composite's node and returns its results.
func Apply(c Composite, results []Type, in ...*Node) []*Node {
	return in[0].b.Apply(c, results, in...)
}

// Apply makes a composite's node and returns its results.
func (b *Builder) Apply(c Composite, results []Type, in ...*Node) []*Node {
	n := b.Add(OpComposite, Type{}, c, in...)
	n.Results = results
	out := make([]*Node, len(results))
	for i := range out {
		out[i] = n.Result(i)
	}
	return out
}

// Tuple stands for a composite whose results are the given values.
func (b *Builder) Tuple(values ...*Node) *Node { return b.Add(OpTuple, Type{}, nil, values...) }

// Result returns one of a composite's values.
func (n *Node) Result(i int) *Node {
	if n.Op == OpTuple {
		return n.In[i]
	}
	return n.b.Add(OpResult, n.Results[i], i, n)
}

// Native is a composite of a user's that was made for the back end that will run it, which must claim it.
type Native interface {
	Composite
	Native()
}

// HostCall is a composite that is computed by Go code, on dense row-major elements.
type HostCall interface {
	Native
	Call(in, out [][]byte) error
}
