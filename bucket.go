package kiln

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Bucket is a [CompileOption] that rounds a length up to one of a few sizes, so that a program is compiled for those
// alone. Inputs are padded with zeros, and results are cut back. The step must ignore the padding: [Graph.Length]
// gives it the true length. [Program.Prepare] compiles every size.
//
// Give one Bucket for each length that varies, and name its fields.
type Bucket struct {
	// Sizes are the lengths to compile for, rising. A longer input is an error.
	Sizes []int
	// Inputs and Results give, by position, the axis of each that has this length.
	Inputs, Results map[int]int
}

func (b Bucket) apply(c *compileConfig) {
	c.buckets = append(c.buckets, Bucket{slices.Clone(b.Sizes), maps.Clone(b.Inputs), maps.Clone(b.Results)})
}

// Length returns, as an Int32 scalar, the true length for a program's [Bucket], counting those from 0.
func (g *Graph) Length(bucket int) Tensor {
	if bucket < 0 || bucket >= len(g.lengths) {
		g.Fail("there is no bucket %d: the program has %d", bucket, len(g.lengths))
	}
	return g.lengths[bucket]
}

// length returns the length that the inputs have.
func (b Bucket) length(in []*Array) (int, error) {
	if len(b.Sizes) == 0 || b.Sizes[0] < 1 || !slices.IsSorted(b.Sizes) || len(b.Inputs) == 0 {
		return 0, errors.New("it needs rising sizes above 0, and at least one input")
	}
	length := -1
	for _, i := range slices.Sorted(maps.Keys(b.Inputs)) {
		switch axis := b.Inputs[i]; {
		case i < 0 || i >= len(in) || axis < 0 || axis >= len(in[i].typ.Shape):
			return 0, fmt.Errorf("there is no input %d with an axis %d", i, axis)
		case length >= 0 && in[i].typ.Shape[axis] != length:
			return 0, fmt.Errorf("input %d is %v, and its axis %d should have length %d like the others",
				i, in[i].typ, axis, length)
		default:
			length = in[i].typ.Shape[axis]
		}
	}
	if most := slices.Max(b.Sizes); length > most {
		return 0, fmt.Errorf("the length %d is above its largest size, %d", length, most)
	}
	return length, nil
}

// size returns the least size that holds a length.
func (b Bucket) size(length int) int {
	fitting, _ := slices.BinarySearch(b.Sizes, length)
	return b.Sizes[fitting]
}

// padded returns the inputs for the compiled step, the lengths last, and those lengths. With sizes it pads to those.
func (p *Program) padded(ctx context.Context, in []*Array, sizes []int) (_ []*Array, lengths []int, err error) {
	for i, a := range in {
		if err := a.check(); err != nil {
			return nil, nil, fmt.Errorf("input %d: %w", i, err)
		}
	}
	if p.config.buckets == nil {
		return in, nil, nil
	}
	out := slices.Clone(in)
	for number, b := range p.config.buckets {
		length, err := b.length(in)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: bucket %d: %w", p.site.Pos(), number, err)
		}
		size := b.size(length)
		if sizes != nil {
			size = sizes[number]
		}
		for i, axis := range b.Inputs {
			out[i], err = out[i].resized(ctx, axis, size)
			if err != nil {
				return nil, nil, fmt.Errorf("input %d: %w", i, err)
			}
		}
		out, lengths = append(out, Scalar(int32(length))), append(lengths, length)
	}
	return out, lengths, nil
}

// trim cuts results back to the true lengths.
func (p *Program) trim(ctx context.Context, out []*Array, lengths []int) (err error) {
	for number, b := range p.config.buckets {
		for i, axis := range b.Results {
			if i < 0 || i >= len(out) || axis < 0 || axis >= len(out[i].typ.Shape) ||
				out[i].typ.Shape[axis] != b.size(lengths[number]) {
				return fmt.Errorf("%s: bucket %d: there is no result %d whose axis %d has its length",
					p.site.Pos(), number, i, axis)
			}
			out[i], err = out[i].resized(ctx, axis, lengths[number])
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *compileConfig) trims() bool {
	return slices.ContainsFunc(c.buckets, func(b Bucket) bool { return len(b.Results) > 0 })
}

// resized returns the array, on the host if it changes, with an axis cut short or padded with zeros.
func (a *Array) resized(ctx context.Context, axis, length int) (*Array, error) {
	if a.typ.Shape[axis] == length {
		return a, nil
	}
	data, err := a.bytes(ctx)
	if err != nil {
		return nil, err
	}
	t := ir.Type{DType: a.typ.DType, Shape: a.typ.Shape.With(axis, length)}
	if err := cmp.Or(t.Shape.Check(), backend.CheckHostMemory(int64(t.Bytes()))); err != nil {
		return nil, err
	}
	out := hostArray(t)
	slice := a.typ.Shape[axis+1:].Size() * a.typ.DType.Size()
	from, to := a.typ.Shape[axis]*slice, length*slice
	for i := range a.typ.Shape[:axis].Size() {
		copy(out.host[i*to:][:to], data[i*from:][:from])
	}
	return out, nil
}

// everySize lists each combination of the buckets' sizes.
func everySize(buckets []Bucket) [][]int {
	combinations := [][]int{nil}
	for _, b := range buckets {
		var longer [][]int
		for _, c := range combinations {
			for _, size := range b.Sizes {
				longer = append(longer, append(slices.Clip(c), size))
			}
		}
		combinations = longer
	}
	return combinations
}
