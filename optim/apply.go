package optim

import (
	"slices"

	"github.com/kiln/kiln"
)

// Apply takes one step, given a gradient for each of [Optimizer.Params].
func (o *Optimizer) Apply(grads []kiln.Tensor) {
	first := kiln.Tensor{}
	if len(grads) > 0 {
		first = grads[0]
	}
	g := first.Graph()
	o.check(g)
	if len(grads) != len(o.members) {
		g.Fail("%d gradients for %d parameters", len(grads), len(o.members))
	}
	if !slices.ContainsFunc(grads, func(grad kiln.Tensor) bool { return !absent(grad) }) {
		g.Fail("%s: the loss depends on none of its parameters", o.rule.name)
	}
	grads = slices.Clone(grads)
	for i, m := range o.members {
		if !slices.Equal(grads[i].Shape(), m.param.Shape()) {
			g.Fail("gradient %d has shape %v, and its parameter %v", i, grads[i].Shape(), m.param.Shape())
		}
		if !absent(grads[i]) {
			grads[i] = grads[i].Cast(wide(m.param.DType()))
		}
	}
	if o.config.every == 1 {
		o.update(g, grads, kiln.Tensor{}, make([]kiln.Tensor, len(grads)))
		return
	}
	calls := g.Read(o.state["calls"]).Add(1)
	o.accumulate(g, grads, calls, calls.GreaterEqual(o.config.every))
}

// Flush makes the update that [Accumulate] is part of the way to, by the mean of the gradients that it has so far, as
// at the end of an epoch. It returns a Bool scalar that says whether there were any.
func (o *Optimizer) Flush(g *kiln.Graph) kiln.Tensor {
	o.check(g)
	if o.config.every == 1 {
		return g.Full(kiln.Bool, 0)
	}
	grads := make([]kiln.Tensor, len(o.members))
	for i := range grads {
		grads[i] = g.Full(kiln.Float32, 0)
	}
	calls := g.Read(o.state["calls"])
	o.accumulate(g, grads, calls, calls.Greater(0))
	return calls.Greater(0)
}

// Weigh gives the next gradients that the optimizer gets a weight other than 1, in the mean that [Accumulate] takes.
// With the number of tokens that a loss is the mean of, several small batches make the update that one large one would.
// It fits train.Task.BeforeUpdate.
func (o *Optimizer) Weigh(weight kiln.Tensor) {
	g := weight.Graph()
	o.check(g)
	if weight.Rank() != 0 {
		g.Fail("the weight has shape %v, and must be a scalar", weight.Shape())
	}
	if o.config.every > 1 {
		g.Assign(o.state["next_extra_weight"], weight.Detach().Cast(kiln.Float64).Sub(1))
	}
}

// accumulate adds gradients to those of the calls since the last update and, if one is due, makes it by their means.
// Those calls may have been other programs', with gradients for other parameters.
func (o *Optimizer) accumulate(g *kiln.Graph, grads []kiln.Tensor, calls, due kiln.Tensor) {
	g.Assign(o.state["calls"], kiln.Where(due, 0, calls))
	heavier := g.Read(o.state["next_extra_weight"])
	extra := heavier.Add(o.state["extra_weight"])
	g.Assign(o.state["next_extra_weight"], g.Full(kiln.Float64, 0))
	g.Assign(o.state["extra_weight"], kiln.Where(due, 0, extra))
	weight, total := heavier.Add(1), extra.Add(calls)
	total = kiln.Where(total.Greater(0), total, 1)
	given := make([]kiln.Tensor, len(grads))
	for i, m := range o.members {
		sum := g.Read(m.slots["accumulated"])
		if absent(grads[i]) {
			given[i] = g.Read(m.pending)
			g.Assign(m.pending, given[i].And(due.Not()))
		} else {
			sum = grads[i].Mul(weight.Cast(sum.DType())).Add(sum)
			g.Assign(m.pending, due.Not())
		}
		g.Assign(m.slots["accumulated"], kiln.Where(due, 0, sum))
		grads[i] = sum.Div(total.Cast(sum.DType()))
	}
	o.update(g, grads, due, given)
}

// both joins two conditions, of which the zero Tensor always holds.
func both(a, b kiln.Tensor) kiln.Tensor {
	switch {
	case a.IsZero():
		return b
	case b.IsZero():
		return a
	}
	return a.And(b)
}

func assignIf(g *kiln.Graph, condition kiln.Tensor, v *kiln.Var, value kiln.Tensor) {
	if !condition.IsZero() {
		value = kiln.Where(condition, value, v)
	}
	g.Assign(v, value)
}

// update changes, if that is due, each parameter whose gradient is present and was given.
func (o *Optimizer) update(g *kiln.Graph, grads []kiln.Tensor, due kiln.Tensor, given []kiln.Tensor) {
	if o.config.scaling {
		due = o.rescale(g, grads, due)
	}
	if o.config.clip > 0 {
		grads, _ = ClipGrads(grads, o.config.clip, 2)
	}
	rate, done := g.Read(o.rate), g.Read(o.steps)
	for _, schedule := range o.config.schedules {
		rate = rate.Mul(schedule(done.Cast(kiln.Float64)).Cast(kiln.Float32))
	}
	assignIf(g, due, o.steps, done.Add(1))
	for i, m := range o.members {
		u := update{settings: m.settings, grad: grads[i]}
		if m.skipped != nil {
			skipped := g.Read(m.skipped)
			u.count = done.Add(1).Sub(skipped).Cast(kiln.Float64)
			if absent(u.grad) {
				assignIf(g, due, m.skipped, skipped.Add(1))
			} else if !given[i].IsZero() {
				assignIf(g, due.And(given[i].Not()), m.skipped, skipped.Add(1))
			}
		}
		if !absent(u.grad) {
			u.rate = rate.Mul(m.settings.rateFactor)
			m.update(g, o.rule, u, both(due, given[i]))
		}
	}
}

// update applies the rule. A 16-bit parameter is too coarse for a small step, so it is a rounded float32 master.
// Where it is not, it is new or has been set since, and takes the master's place.
func (m member) update(g *kiln.Graph, r rule, u update, due kiln.Tensor) {
	u.get = func(slot string) kiln.Tensor { return g.Read(m.slots[slot]) }
	u.set = func(slot string, value kiln.Tensor) kiln.Tensor {
		assignIf(g, due, m.slots[slot], value)
		return value
	}
	u.value = g.Read(m.param)
	if m.slots["master"] == nil {
		assignIf(g, due, m.param, r.step(u))
		return
	}
	master := u.get("master")
	u.value = kiln.Where(master.Cast(m.param.DType()).Equal(u.value), master, u.value)
	assignIf(g, due, m.param, u.set("master", r.step(u)))
}
