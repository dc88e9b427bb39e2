package optim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
)

// Optimizer updates a set of parameters from their gradients.
type Optimizer struct {
	params  *kiln.VarSet
	members []member
	rule    rule
	config  settings
	err     error

	rate  *kiln.Var
	steps *kiln.Var            // updates made
	state map[string]*kiln.Var // those two and all the rest, by name
}

// member is one parameter, with the settings of its group and its state.
type member struct {
	param    *kiln.Var
	settings settings
	slots    map[string]*kiln.Var
}

// rule is what makes one optimizer differ from another.
type rule struct {
	name     string
	defaults settings
	options  []string
	slots    func(s settings) map[string]float64 // each parameter's state, and its first values
	step     func(u update) kiln.Tensor          // returns the parameter's new value
}

// update is one parameter's turn in a step.
type update struct {
	settings
	value, grad kiln.Tensor
	rate        kiln.Tensor
	count       kiln.Tensor // this update's number, from 1, as a Float64
	get         func(slot string) kiln.Tensor
	set         func(slot string, value kiln.Tensor) kiln.Tensor // returns value
}

func newOptimizer(r rule, vars *kiln.VarSet, rate float64, opts []Option) *Optimizer {
	o := &Optimizer{params: vars.Params(), rule: r, config: r.defaults, err: vars.Err()}
	o.config.rateFactor, o.config.every = 1, 1
	o.rate, o.steps = kiln.NewBuffer(kiln.Float32, kiln.Constant(rate)), kiln.NewBuffer(kiln.Int64, kiln.Init{})
	o.state = map[string]*kiln.Var{"rate": o.rate, "steps": o.steps}
	o.note(o.config.apply(opts, slices.Concat(r.options, groupOptions, wholeOptions)))
	if !amount(rate) {
		o.note(fmt.Errorf("the learning rate %v is not a finite number, 0 or more", rate))
	}
	if o.params.Len() == 0 {
		o.note(errors.New("it was given no parameters"))
	}
	if o.config.every > 1 {
		o.state["calls"] = kiln.NewBuffer(kiln.Int64, kiln.Init{})
	}
	if o.config.scaling {
		o.state["loss_scale"] = kiln.NewBuffer(kiln.Float32, kiln.Constant(firstScale))
		o.state["good_steps"] = kiln.NewBuffer(kiln.Int64, kiln.Init{})
	}
	matched := make([]bool, len(o.config.groups))
	for name, param := range o.params.All() {
		m := member{param: param, settings: o.config, slots: map[string]*kiln.Var{}}
		for i, g := range o.config.groups {
			if g.match(name, param) {
				matched[i] = true
				o.note(m.settings.apply(g.options, slices.Concat(r.options, groupOptions)))
			}
		}
		slots := r.slots(m.settings)
		if o.config.every > 1 {
			slots["accumulated"] = 0
		}
		for slot, first := range slots {
			m.slots[slot] = kiln.NewBuffer(max(param.DType(), kiln.Float32), kiln.Constant(first), param.Shape()...)
			bridge.StoreLike(m.slots[slot], param)
			o.state[strings.TrimPrefix(name+"."+slot, ".")] = m.slots[slot]
		}
		o.note(m.settings.check())
		o.members = append(o.members, m)
	}
	if i := slices.Index(matched, false); i >= 0 {
		o.note(fmt.Errorf("group %d matches no parameter", i))
	}
	o.State() // gives the variables their names, for errors
	return o
}

func (o *Optimizer) note(err error) { o.err = cmp.Or(o.err, err) }

// Params returns the parameters that the optimizer updates.
func (o *Optimizer) Params() *kiln.VarSet { return o.params }

// State returns the optimizer's own variables, to be saved and loaded beside the model's.
func (o *Optimizer) State() *kiln.VarSet { return kiln.Vars(o.state) }

// Rate returns the scalar that holds the learning rate. Change it between runs with [kiln.Engine.Set].
// A [Schedule] multiplies it.
func (o *Optimizer) Rate() *kiln.Var { return o.rate }

func (o *Optimizer) check(g *kiln.Graph) {
	if o.err != nil {
		g.Fail("%s: %v", o.rule.name, o.err)
	}
}

// Minimize takes one step down the gradient of a loss.
func (o *Optimizer) Minimize(loss kiln.Tensor) { o.Apply(o.Grad(loss)) }

// Grad returns the gradient of a loss for each of [Optimizer.Params]. It differs from [kiln.Grad] only under
// [LossScaling], where it scales the loss up and the gradients down again.
func (o *Optimizer) Grad(loss kiln.Tensor) []kiln.Tensor {
	o.check(loss.Graph())
	if !o.config.scaling {
		return kiln.Grad(loss, o.params)
	}
	scale := loss.Graph().Read(o.state["loss_scale"])
	grads := kiln.Grad(loss.Mul(scale), o.params)
	for i, grad := range grads {
		if !absent(grad) {
			grads[i] = grad.Div(scale)
		}
	}
	return grads
}

// absent reports whether nothing flowed into a gradient. As in PyTorch, such a parameter is left alone, and does
// not decay.
func absent(grad kiln.Tensor) bool { return bridge.Node(grad).IsConst(0) }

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
	var members []member
	var present []kiln.Tensor
	for i, m := range o.members {
		if !slices.Equal(grads[i].Shape(), m.param.Shape()) {
			g.Fail("gradient %d has shape %v, and its parameter %v", i, grads[i].Shape(), m.param.Shape())
		}
		if !absent(grads[i]) {
			members, present = append(members, m), append(present, grads[i].Cast(max(m.param.DType(), kiln.Float32)))
		}
	}
	if members == nil {
		g.Fail("%s: the loss depends on none of its parameters", o.rule.name)
	}

	due := o.accumulate(g, members, present) // zero if every call updates
	if o.config.scaling {
		due = o.rescale(g, present, due)
	}
	if o.config.clip > 0 {
		present, _ = ClipGrads(present, o.config.clip, 2)
	}
	assign := func(v *kiln.Var, value kiln.Tensor) {
		if !due.IsZero() {
			value = kiln.Where(due, value, v)
		}
		g.Assign(v, value)
	}
	rate, done := g.Read(o.rate), g.Read(o.steps)
	for _, schedule := range o.config.schedules {
		rate = rate.Mul(schedule(done.Cast(kiln.Float64)).Cast(kiln.Float32))
	}
	assign(o.steps, done.Add(1))
	for i, m := range members {
		assign(m.param, o.rule.step(update{
			settings: m.settings, value: g.Read(m.param), grad: present[i],
			rate: rate.Mul(m.settings.rateFactor), count: done.Add(1).Cast(kiln.Float64),
			get: func(slot string) kiln.Tensor { return g.Read(m.slots[slot]) },
			set: func(slot string, value kiln.Tensor) kiln.Tensor { assign(m.slots[slot], value); return value },
		}))
	}
}

// accumulate replaces grads by their means over the calls since the last update, and returns whether one is due.
func (o *Optimizer) accumulate(g *kiln.Graph, members []member, grads []kiln.Tensor) (due kiln.Tensor) {
	if o.config.every == 1 {
		return kiln.Tensor{}
	}
	calls := g.Read(o.state["calls"]).Add(1)
	due = calls.GreaterEqual(o.config.every)
	g.Assign(o.state["calls"], kiln.Where(due, 0, calls))
	for i, m := range members {
		sum := grads[i].Add(m.slots["accumulated"])
		g.Assign(m.slots["accumulated"], kiln.Where(due, 0, sum))
		grads[i] = sum.Div(o.config.every)
	}
	return due
}
