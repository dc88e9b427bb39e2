package onnx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/arrays"
	"github.com/kiln/kiln/internal/onnx/ops"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/raw"
)

// held is a tensor, or a sequence of them, on its way from one part to another.
type held struct {
	arrays   []*kiln.Array
	sequence bool
}

func single(a *kiln.Array) held { return held{arrays: []*kiln.Array{a}} }

// run takes one set of inputs through a model's parts.
type run struct {
	*Program
	values map[string]held
}

func (r *run) all(ctx context.Context, parts []*ops.Part) error {
	for _, part := range parts {
		step := r.compute
		switch {
		case part.Node == nil:
			step = r.traced
		case part.Node.Op == "If":
			step = r.branch
		case part.Node.Op == "Loop":
			step = r.loop
		}
		results, err := step(ctx, part)
		if err != nil {
			return err
		}
		for i, name := range part.Gives {
			r.values[name] = results[i]
		}
	}
	return nil
}

// traced runs a part on the engine. The results of all but the model's last come back to the host at once.
func (r *run) traced(ctx context.Context, part *ops.Part) (results []held, err error) {
	var in []held
	for _, name := range part.Reads {
		in = append(in, r.values[name])
	}
	out, err := r.call(ctx, part, in)
	if err != nil {
		return nil, err
	}
	if part != r.parts[len(r.parts)-1] || part.HasLayout() {
		err = arrays.Download(ctx, out)
	}
	layout := slices.Repeat([]int{ops.Single}, len(part.Gives))
	if part.HasLayout() && err == nil {
		layout, err = kiln.Data[int](out[len(out)-1])
	}
	if err != nil {
		return nil, err
	}
	for _, length := range layout {
		if length == ops.Single {
			results, out = append(results, single(out[0])), out[1:]
		} else {
			results, out = append(results, held{out[:length], true}), out[length:]
		}
	}
	return results, nil
}

func (r *run) compute(_ context.Context, part *ops.Part) (results []held, err error) {
	in := make([]*kiln.Array, len(part.Node.Inputs))
	for i, name := range part.Node.Inputs {
		switch x := r.values[name]; {
		case name == "":
		case x.sequence:
			return nil, part.Errorf("input %d is a sequence in place of a tensor", i)
		default:
			in[i] = x.arrays[0]
		}
	}
	out, err := part.Compute(in)
	for _, a := range out {
		results = append(results, single(a))
	}
	return results, err
}

// number returns the one element of a condition or a count.
func number(part *ops.Part, x held) (int, error) {
	if x.sequence || arrays.TypeOf(x.arrays[0]).Shape.Size() != 1 {
		return 0, part.Errorf("its condition or its count is not a single number")
	}
	data, err := kiln.Data[int](x.arrays[0])
	if err != nil {
		return 0, err
	}
	return data[0], nil
}

// inner runs one of the graphs of a part's node.
func (r *run) inner(ctx context.Context, part *ops.Part, g *wire.Graph, in ...held) (out []held, err error) {
	for i, v := range ops.Fed(g) {
		r.values[v.Name] = in[i]
	}
	err = r.all(ctx, part.Inner[g])
	for _, v := range g.Outputs {
		out = append(out, r.values[v.Name])
	}
	return out, err
}

func (r *run) branch(ctx context.Context, part *ops.Part) ([]held, error) {
	cond, err := number(part, r.values[part.Node.Inputs[0]])
	if err != nil {
		return nil, err
	}
	if cond != 0 {
		return r.inner(ctx, part, part.Node.Attr("then_branch").Graph)
	}
	return r.inner(ctx, part, part.Node.Attr("else_branch").Graph)
}

// maxTurns ends a Loop that has only a condition, and would otherwise never end.
const maxTurns = 1 << 16

func (r *run) loop(ctx context.Context, part *ops.Part) (_ []held, err error) {
	n, count := part.Node, math.MaxInt
	if n.Inputs[0] != "" {
		count, err = number(part, r.values[n.Inputs[0]])
	}
	body, carried := n.Attr("body").Graph, []held{single(kiln.Scalar(true))}
	if n.Inputs[1] != "" {
		carried[0] = r.values[n.Inputs[1]]
	}
	for _, name := range n.Inputs[2:] {
		carried = append(carried, r.values[name])
	}
	rows := make([][]*kiln.Array, len(body.Outputs)-len(carried))
	for turn, more := 0, 1; turn < count && err == nil; turn++ {
		if n.Inputs[1] != "" {
			more, err = number(part, carried[0])
		}
		if more == 0 {
			break
		}
		if turn == maxTurns && count == math.MaxInt {
			return nil, part.Errorf("it has no count, and has not ended after %d turns", maxTurns)
		}
		out, err := r.inner(ctx, part, body, slices.Insert(slices.Clone(carried), 0, single(kiln.Scalar(turn)))...)
		if err != nil || ctx.Err() != nil {
			return nil, cmp.Or(err, ctx.Err())
		}
		for i, y := range out[copy(carried, out):] {
			if y.sequence {
				return nil, part.Errorf("a sequence cannot be stacked")
			}
			rows[i] = append(rows[i], y.arrays[0])
		}
	}
	if err != nil {
		return nil, err
	}
	for i, row := range rows {
		empty := ops.NoTurns(body.Outputs[len(body.Outputs)-len(rows)+i])
		stacked, err := stack(row, empty)
		if err != nil {
			return nil, part.Errorf("%v", err)
		}
		carried = append(carried, single(stacked))
	}
	return carried[1:], nil
}

// stack joins arrays of one type along a new first axis. Of none it makes an empty array of the type given.
func stack(rows []*kiln.Array, empty ir.Type) (*kiln.Array, error) {
	if len(rows) == 0 && !empty.DType.Valid() {
		return nil, errors.New("it took no turn, and does not declare the type of what it stacks")
	} else if len(rows) == 0 {
		return arrays.New(empty, nil), nil
	}
	row := arrays.TypeOf(rows[0])
	all := raw.Make(len(rows) * row.Bytes())
	for i, a := range rows {
		data, err := arrays.Bytes(a)
		if err != nil {
			return nil, err
		}
		if !arrays.TypeOf(a).Same(row) {
			return nil, fmt.Errorf("its turns give both %v and %v, which cannot be stacked", row, arrays.TypeOf(a))
		}
		copy(all[i*len(data):], data)
	}
	return arrays.New(ir.Type{DType: row.DType, Shape: slices.Insert(row.Shape, 0, len(rows))}, all), nil
}
