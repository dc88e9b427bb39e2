package optim

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"weak"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/optset"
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
	slots    map[string]*kiln.Var // of its shape

	// Each of these is nil unless it is needed.
	skipped *kiln.Var // how many of the optimizer's updates had no gradient for it, if its rule counts its own
	pending *kiln.Var // whether a call since the last update has given it a gradient
}

// rule is what makes one optimizer differ from another.
type rule struct {
	name     string
	defaults settings
	options  []string
	slots    func(s settings) map[string]float64 // each parameter's state, and its first values
	counts   func(s settings) bool               // whether step uses the update's number; nil for never
	step     func(u update) kiln.Tensor          // returns the parameter's new value
}

// update is one parameter's turn in a step.
type update struct {
	settings
	value, grad kiln.Tensor
	rate        kiln.Tensor
	count       kiln.Tensor // this update's number among the parameter's own, from 1, as a Float64
	get         func(slot string) kiln.Tensor
	set         func(slot string, value kiln.Tensor) kiln.Tensor // returns value
}

func newOptimizer(r rule, vars *kiln.VarSet, rate float64, opts []Option) *Optimizer {
	o := &Optimizer{params: vars.Params(), rule: r, config: r.defaults, err: vars.Err()}
	o.config.rateFactor, o.config.every = 1, 1
	o.rate, o.steps = kiln.NewBuffer(kiln.Float32, kiln.Constant(rate)), kiln.NewBuffer(kiln.Int64, kiln.Init{})
	o.state = map[string]*kiln.Var{"rate": o.rate, "steps": o.steps}
	o.note(optset.Apply(&o.config, "the optimizer", opts, slices.Concat(r.options, groupOptions, wholeOptions)...))
	if !amount(rate) {
		o.note(fmt.Errorf("the learning rate %v is not a finite number, 0 or more", rate))
	}
	if o.params.Len() == 0 {
		o.note(errors.New("it was given no parameters"))
	}
	if o.config.every > 1 {
		o.state["calls"] = kiln.NewBuffer(kiln.Int64, kiln.Init{})
		// By how much the weights of those calls together, and that of the next, are above 1 each.
		for _, name := range []string{"extra_weight", "next_extra_weight"} {
			o.state[name] = kiln.NewBuffer(kiln.Float64, kiln.Init{})
			bridge.Optional(o.state[name])
		}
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
				o.note(optset.Apply(&m.settings, "a group", g.options, slices.Concat(r.options, groupOptions)...))
			}
		}
		o.addState(&m, name)
		o.note(m.settings.check())
		o.members = append(o.members, m)
	}
	if i := slices.Index(matched, false); i >= 0 {
		o.note(fmt.Errorf("group %d matches no parameter", i))
	}
	o.State() // gives the variables their names, for errors
	return o
}

// addState makes a parameter's variables. Files from the first release lack the optional ones.
func (o *Optimizer) addState(m *member, name string) {
	add := func(slot string, d kiln.DType, first float64, optional bool, shape ...int) *kiln.Var {
		v := kiln.NewBuffer(d, kiln.Constant(first), shape...)
		if optional {
			bridge.Optional(v)
		}
		o.state[strings.TrimPrefix(name+"."+slot, ".")] = v
		return v
	}
	slots := o.rule.slots(m.settings)
	if wide(m.param.DType()) != m.param.DType() {
		m.slots["master"] = masterOf(m.param)
		o.state[strings.TrimPrefix(name+".master", ".")] = m.slots["master"]
	}
	if o.config.every > 1 {
		slots["accumulated"], m.pending = 0, add("pending", kiln.Bool, 0, true)
	}
	if o.rule.counts != nil && o.rule.counts(m.settings) {
		m.skipped = add("skipped", kiln.Int64, 0, true)
	}
	for slot, first := range slots {
		m.slots[slot] = add(slot, wide(m.param.DType()), first, false, m.param.Shape()...)
		bridge.StoreLike(m.slots[slot], m.param)
	}
}

// masters holds each 16-bit parameter's float32 master, which all its optimizers share, for as long as it lives.
var masters sync.Map

func masterOf(param *kiln.Var) *kiln.Var {
	key, master := weak.Make(param), kiln.NewBuffer(kiln.Float32, kiln.Init{}, param.Shape()...)
	bridge.Optional(master)
	bridge.StoreLike(master, param)
	shared, known := masters.LoadOrStore(key, master)
	if !known {
		runtime.AddCleanup(param, masters.Delete, any(key))
	}
	return shared.(*kiln.Var)
}

// wide returns the type in which a parameter's state is kept and its update computed.
func wide(d kiln.DType) kiln.DType {
	if d == kiln.Float64 {
		return d
	}
	return kiln.Float32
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
