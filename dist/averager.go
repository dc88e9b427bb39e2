package dist

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Averager lets each worker of a group train alone for a block of steps, and then averages their models, with block
// momentum (BMUF, in Nesterov's form). After an average the parameters look ahead:
//
//	parameters = average + momentum * (average - the average before)
//
// Float buffers, such as running means, are plainly averaged, and other variables are left alone.
type Averager struct {
	group    *Group
	momentum float64
	params   *kiln.VarSet
	state    *kiln.VarSet // in the same order
	program  *kiln.Program
}

// NewAverager starts from the values that vars have now, which must be the same on every rank: see [Group.Share].
// It takes [BlockMomentum].
func NewAverager(g *Group, vars *kiln.VarSet, opts ...Option) (*Averager, error) {
	c, err := configure("NewAverager", opts, "BlockMomentum")
	if err != nil {
		return nil, err
	}
	if g == nil {
		return nil, errors.New("NewAverager: the group is nil")
	}
	floats := vars.Filter(func(_ string, v *kiln.Var) bool { return v.DType().IsFloat() })
	if err := floats.Err(); err != nil {
		return nil, err
	}
	a := &Averager{group: g, momentum: 1 - 1/float64(g.Size())}
	if c.momentum != nil {
		a.momentum = *c.momentum
	}
	before, named, params := map[*kiln.Var]*kiln.Var{}, map[string]*kiln.Var{}, map[string]*kiln.Var{}
	for name, v := range floats.Params().All() {
		before[v] = kiln.NewBuffer(v.DType(), kiln.Init{}, v.Shape()...)
		bridge.StoreLike(before[v], v)
		named[name], params[name] = before[v], v
	}
	a.state, a.params = kiln.Vars(named), kiln.Vars(params)
	if err := a.Reset(); err != nil {
		return nil, errors.Join(err, g.eng.Release(a.state))
	}
	a.program = g.eng.Compile(func(graph *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return a.trace(graph, floats, before, in[0], in[1], in[2])
	})
	return a, nil
}

func (a *Averager) trace(
	graph *kiln.Graph, vars *kiln.VarSet, before map[*kiln.Var]*kiln.Var, weight, momentum, finish kiln.Tensor,
) []kiln.Tensor {
	total := a.group.Sum(weight)[0]
	worked, anyWorked := weight.Greater(0), total.Greater(0)
	share := weight.Div(total)
	var terms []kiln.Tensor
	for _, v := range vars.All() {
		wide := kiln.DType(ir.Promote(ir.DType(v.DType()), ir.F32))
		terms = append(terms, kiln.Where(worked, graph.Read(v).Cast(wide).Mul(share.Cast(wide)), 0))
	}
	for i, average := range a.group.Sum(terms...) {
		v := vars.At(i)
		if before[v] == nil {
			graph.Assign(v, kiln.Where(anyWorked, average, v))
			continue
		}
		last := graph.Read(before[v])
		ahead := average.Add(average.Sub(last).Mul(momentum.Cast(average.DType())))
		graph.Assign(v, kiln.Where(anyWorked, ahead, kiln.Where(finish, last, v)))
		graph.Assign(before[v], kiln.Where(anyWorked, average, last))
	}
	return nil
}

// Average ends a block, as a collective. Each worker's model counts by its weight, such as the examples that it saw
// in the block, or 0 if it did nothing. If all give 0, nothing changes. Like any run, it may return once it is queued.
func (a *Averager) Average(ctx context.Context, weight float64) error {
	return a.run(ctx, weight, a.momentum, false)
}

// Finish is [Averager.Average] with no look ahead: it leaves the model to validate or save, as at the end of an epoch.
// Training can go on from there, and the momentum then builds up anew.
func (a *Averager) Finish(ctx context.Context, weight float64) error {
	return a.run(ctx, weight, 0, true)
}

func (a *Averager) run(ctx context.Context, weight, momentum float64, finish bool) error {
	if !(weight >= 0) || math.IsInf(weight, 1) {
		return fmt.Errorf("a worker's weight in an average is %v: it must be finite, and 0 or more", weight)
	}
	_, err := a.program.Run(ctx, kiln.Scalar(weight), kiln.Scalar(momentum), kiln.Scalar(finish))
	return err
}

// Reset starts again from the values that the parameters have now, as is needed after loading others.
func (a *Averager) Reset() error { return a.group.eng.Copy(a.state, a.group.eng, a.params) }

// State returns the latest average of each parameter, under its name. A checkpoint between blocks needs it, but
// not one after [Averager.Finish], when it equals the parameters.
func (a *Averager) State() *kiln.VarSet { return a.state }

// Close releases the averager's program and state. Call it before closing the engine, or not at all.
func (a *Averager) Close() error {
	a.program.Close()
	return a.group.eng.Release(a.state)
}
