package layers

import "github.com/kiln/kiln"

// Settings are the options of nnet1's update rule.
type Settings struct{ Rate, Momentum, L1, L2 float64 }

// Descent is nnet1's update rule, as a train.Optimizer. Its gradient is that of the summed loss.
type Descent struct {
	// Frames is what the penalties are multiplied by: the size of the batch. Set it while tracing, before Minimize.
	Frames kiln.Operand

	settings Settings
	rate     *kiln.Var
	members  []member
}

type member struct {
	rule
	weight    *kiln.Var
	direction *kiln.Var // nil without momentum
}

// NewDescent returns the rule for a chain's weights.
func NewDescent(c Chain, s Settings) *Descent {
	d := &Descent{settings: s, rate: kiln.NewBuffer(kiln.Float32, kiln.Constant(s.Rate))}
	for l, p := range c.params() {
		m := member{rule: l.rule(p.Name), weight: l.variable(p.Name)}
		if s.L1 == 0 && s.L2 == 0 {
			m.penalty = 0
		}
		if m.moves() && m.momentum && s.Momentum != 0 {
			m.direction = kiln.NewBuffer(kiln.Float32, kiln.Init{}, p.Shape...)
		}
		if m.moves() || m.maxNorm > 0 || m.normalize {
			d.members = append(d.members, m)
		}
	}
	return d
}

func (m member) moves() bool { return m.coef != 0 || m.penalty != 0 }

// Idle reports whether there is no weight to change.
func (d *Descent) Idle() bool { return len(d.members) == 0 }

// Rate returns the learning rate.
func (d *Descent) Rate() *kiln.Var { return d.rate }

// State returns the directions that momentum keeps.
func (d *Descent) State() *kiln.VarSet {
	var directions []*kiln.Var
	for _, m := range d.members {
		directions = append(directions, m.direction)
	}
	return kiln.Vars(directions)
}

// Minimize traces one update.
func (d *Descent) Minimize(loss kiln.Tensor) {
	var moved []any
	for _, m := range d.members {
		if m.moves() {
			moved = append(moved, m.weight)
		}
	}
	g := loss.Graph()
	var grads []kiln.Tensor
	if len(moved) > 0 {
		grads = kiln.Grad(loss, moved...)
	}
	for _, m := range d.members {
		w := g.Read(m.weight)
		if m.moves() {
			w, grads = d.move(m, w, grads[0]), grads[1:]
		}
		if m.maxNorm > 0 {
			w = w.Div(w.Square().Sum(1).Sqrt().Div(m.maxNorm).Maximum(1).Unsqueeze(1))
		}
		if m.normalize {
			w = w.Maximum(0)
			w = w.Div(w.Sum())
		}
		g.Assign(m.weight, w)
	}
}

// move uses only scalar factors where it can, in the forms that the compiler folds into the product that makes a
// gradient.
func (d *Descent) move(m member, w, direction kiln.Tensor) kiln.Tensor {
	g := w.Graph()
	rate := func(coef float32) kiln.Tensor {
		if coef == 1 {
			return g.Read(d.rate)
		}
		return g.Read(d.rate).Mul(coef)
	}
	if m.direction != nil {
		direction = g.Read(m.direction).Mul(d.settings.Momentum).Add(direction)
	}
	direction = clip(direction, m.clip)
	if m.penalty != 0 && d.settings.L2 != 0 {
		w = w.Mul(rate(m.penalty).Mul(-d.settings.L2).Mul(d.Frames).Add(1))
	}
	if m.penalty != 0 && d.settings.L1 != 0 {
		shrunk := w.Sub(w.Sign().Mul(rate(m.penalty).Mul(d.settings.L1).Mul(d.Frames)))
		crosses := shrunk.Sub(direction.Mul(rate(m.penalty))).Greater(0).NotEqual(w.Greater(0)).And(w.NotEqual(0))
		w, direction = kiln.Where(crosses, 0, shrunk), kiln.Where(crosses, 0, direction)
	}
	if m.direction != nil {
		g.Assign(m.direction, direction)
	}
	return w.Sub(direction.Mul(rate(m.coef)))
}
