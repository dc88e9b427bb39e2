package kiln

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/grad"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Grad returns the gradient of a tensor of one element with respect to each of wrt: a [Tensor], a [*Var], or a
// [*VarSet], which stands for its variables in order. Where y does not depend on one, its gradient is zero.
//
// Gradients are ordinary tensors: they can be clipped, returned or differentiated again. They use the values that
// the forward pass read, whatever has been assigned since.
func Grad(y Tensor, wrt ...any) []Tensor {
	g := y.Graph()
	g.checkLive()
	if y.Size() != 1 || !y.DType().IsFloat() {
		g.Fail("Grad of %v: it takes one float; sum or average it first", y.n.Type)
	}
	var groups [][]*ir.Node // for each gradient, the nodes whose own add up to it
	var of []*Var           // and its variable, if it has one
	for _, x := range wrt {
		switch x := x.(type) {
		case Tensor:
			if x.Graph() != g {
				g.Fail("Grad with respect to a tensor of another trace")
			}
			groups, of = append(groups, []*ir.Node{x.n}), append(of, nil)
		case *Var:
			groups, of = append(groups, g.trace(x).versions), append(of, x)
		case *VarSet:
			if err := x.Err(); err != nil {
				g.Fail("%v", err)
			}
			for _, v := range x.All() {
				groups, of = append(groups, g.trace(v).versions), append(of, v)
			}
			g.checkNoneUnseen(y.n)
		default:
			g.Fail("Grad with respect to a %T: it takes a Tensor, a *Var or a *VarSet", x)
		}
	}
	xs, watched := slices.Concat(groups...), g.watched
	for _, w := range watched {
		xs = append(xs, w.node)
	}
	grads := grad.Of([]*ir.Node{y.n}, []*ir.Node{y.n.Like(1)}, xs)

	out := make([]Tensor, len(groups))
	for i, group := range groups {
		if !group[0].DType.IsFloat() {
			g.Fail("Grad with respect to %v: only floats have gradients", group[0].Type)
		}
		if grads[0] == nil && of[i] == nil {
			g.checkInScope(ir.Needed(group...))
		}
		out[i] = Tensor{sumOf(group[0], grads[:len(group)])}
		grads = grads[len(group):]
	}
	g.watched = slices.Clone(g.watched[len(watched):])
	for i, w := range watched {
		if grads[i] == nil {
			g.watched = append(g.watched, w)
		} else {
			g.keep(w.name, grads[i])
		}
	}
	if g.mode.reduce != nil {
		g.reduceGrads(out, of)
	}
	return out
}

func sumOf(like *ir.Node, terms []*ir.Node) *ir.Node {
	var sum *ir.Node
	for _, term := range terms {
		if sum == nil {
			sum = term
		} else if term != nil {
			sum = sum.Add(term)
		}
	}
	if sum == nil {
		return like.Like(0)
	}
	return sum
}

// checkNoneUnseen stops the trace if y depends on a parameter that Vars has never found, and so nothing would train.
func (g *Graph) checkNoneUnseen(y *ir.Node) {
	var needed []*ir.Node
	for _, t := range g.vars {
		if !t.v.param || t.v.name.Load() != nil {
			continue
		}
		if needed == nil {
			needed = ir.Needed(y)
		}
		if slices.Contains(needed, t.versions[0]) {
			g.Fail("%s", unseenText(t.v))
		}
	}
}

// Detach returns t's value as one through which no gradient flows.
func (t Tensor) Detach() Tensor { return Tensor{t.node().Detach()} }

// WithGrad returns t's value with a gradient of the caller's in place of its own. backward gets the gradient of
// the result, and returns one for each of inputs, or the zero Tensor for none. It is traced like any other code,
// when [Grad] needs it.
func (t Tensor) WithGrad(backward func(dy Tensor) []Tensor, inputs ...Tensor) Tensor {
	in := append([]*ir.Node{t.node().Detach()}, nodesOf(inputs)...)
	return Tensor{ir.Apply(&customGrad{backward}, []ir.Type{t.n.Type}, in...)[0]}
}

type customGrad struct{ backward func(dy Tensor) []Tensor }

func (*customGrad) Name() string { return "WithGrad" }

func (*customGrad) HasUserGradient() bool { return true }

func (*customGrad) Expand(in []*ir.Node) []*ir.Node { return in[:1] }

func (c *customGrad) Grad(in, _, dy []*ir.Node) []*ir.Node {
	return append([]*ir.Node{nil}, userGrads(dy[0].Builder(), len(in)-1, c.backward(Tensor{dy[0]}))...)
}

// userGrads checks how many gradients a user's function returned.
func userGrads(b *ir.Builder, inputs int, grads []Tensor) []*ir.Node {
	if len(grads) != inputs {
		b.Fail("the gradient function returned %d tensors for %d inputs", len(grads), inputs)
	}
	nodes := make([]*ir.Node, inputs)
	for i, t := range grads {
		if !t.IsZero() {
			nodes[i] = t.node()
		}
	}
	return nodes
}
