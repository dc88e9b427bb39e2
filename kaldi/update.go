package kaldi

import "github.com/kiln/kiln"

// descent is nnet1's update rule, as a train.Optimizer. Its gradient is that of the summed loss.
type descent struct {
	rate     *kiln.Var
	momentum float64
	members  []member
}

type member struct {
	rule
	weight    *kiln.Var
	direction *kiln.Var // nil without momentum
}

func newDescent(layers chain, rate, momentum float64) *descent {
	d := &descent{rate: kiln.NewBuffer(kiln.Float32, kiln.Constant(rate)), momentum: momentum}
	for _, l := range layers {
		for _, p := range l.Params {
			m := member{rule: kinds[l.Type].rule(l.Component, p.Name), weight: l.weights[p.Name]}
			if m.coef != 0 && m.momentum && momentum != 0 {
				m.direction = kiln.NewBuffer(kiln.Float32, kiln.Init{}, p.Shape...)
			}
			if m.coef != 0 || m.maxNorm > 0 {
				d.members = append(d.members, m)
			}
		}
	}
	return d
}

func (d *descent) Rate() *kiln.Var { return d.rate }

func (d *descent) State() *kiln.VarSet {
	var directions []*kiln.Var
	for _, m := range d.members {
		directions = append(directions, m.direction)
	}
	return kiln.Vars(directions)
}

// Minimize uses only scalar factors, in the forms that the compiler folds into the product that makes a gradient.
func (d *descent) Minimize(loss kiln.Tensor) {
	var trained []any
	for _, m := range d.members {
		if m.coef != 0 {
			trained = append(trained, m.weight)
		}
	}
	g := loss.Graph()
	var grads []kiln.Tensor
	if len(trained) > 0 {
		grads = kiln.Grad(loss, trained...)
	}
	for _, m := range d.members {
		w := g.Read(m.weight)
		if m.coef != 0 {
			w, grads = w.Sub(d.change(g, m, grads[0])), grads[1:]
		}
		if m.maxNorm > 0 {
			w = w.Div(w.Square().Sum(1).Sqrt().Div(m.maxNorm).Maximum(1).Unsqueeze(1))
		}
		g.Assign(m.weight, w)
	}
}

// change returns what to take off a weight.
func (d *descent) change(g *kiln.Graph, m member, grad kiln.Tensor) kiln.Tensor {
	if m.direction != nil {
		grad = g.Read(m.direction).Mul(d.momentum).Add(grad)
		g.Assign(m.direction, grad)
	}
	rate := g.Read(d.rate)
	if m.coef != 1 {
		rate = rate.Mul(m.coef)
	}
	return grad.Mul(rate)
}
