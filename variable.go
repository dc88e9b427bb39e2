package kiln

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/raw"
)

// Var describes a tensor that lasts between runs. It holds no value: each engine makes its own, from the
// variable's [Init], when it first meets it. So one model can serve many engines.
type Var struct {
	typ      ir.Type
	ir       *ir.Var // as it is stored
	order    []int   // of its axes there, unless that is their own
	init     Init
	param    bool
	optional bool // a file may lack it, and it then loads as zeros
	site     ir.Site
	err      error
	name     atomic.Pointer[string] // the first that Vars gave it
	unseen   atomic.Pointer[[]*Var] // parameters that it was traced with, and that Vars had not found
}

// NewParam describes a parameter: a variable that optimizers train.
func NewParam(d DType, init Init, shape ...int) *Var {
	v := NewBuffer(d, init, shape...)
	v.param = true
	if v.err == nil && !d.IsFloat() {
		v.err = fmt.Errorf("%s: a parameter must be a float, not %v", v.site.Pos(), d)
	}
	return v
}

// NewBuffer describes a variable that is saved with a model but not trained, such as a running mean or a rate.
func NewBuffer(d DType, init Init, shape ...int) *Var {
	v := &Var{typ: ir.Type{DType: ir.DType(d), Shape: slices.Clone(shape)}, init: init, site: caller()}
	v.ir = &ir.Var{Name: "the variable made at " + v.site.Pos(), Type: v.typ}
	switch err := v.typ.Shape.Check(); {
	case err != nil:
		v.err = err
	case !v.ir.DType.Valid():
		v.err = fmt.Errorf("%d is not an element type", d)
	case init.hasArray && init.array.check() != nil:
		v.err = init.array.check()
	case init.hasArray && init.array.typ.Shape.Size() != v.typ.Shape.Size():
		v.err = fmt.Errorf("the variable is %v, but its initial value is %v", v.typ, init.array.typ)
	}
	if v.err != nil {
		v.err = fmt.Errorf("%s: %s: %w", v.site.Pos(), v.site.Call, v.err)
	}
	return v
}

// DType returns the type of the elements.
func (v *Var) DType() DType { return DType(v.ir.DType) }

// Shape returns the length of each axis.
func (v *Var) Shape() []int { return slices.Clone(v.typ.Shape) }

// String gives the type and shape, as in "f32[10 784]".
func (v *Var) String() string {
	if v == nil {
		return "none"
	}
	return v.typ.String()
}

// IsParam reports whether v is a parameter, not a buffer.
func (v *Var) IsParam() bool { return v.param }

// inner returns the variable as an engine's store knows it.
func (v *Var) inner() engine.Var {
	stored := engine.Var{Var: v.ir, Label: v.describe(), Random: v.init.draw != nil}
	if v.init.source != nil {
		original := v.init.source.inner()
		stored.Original = &original
	}
	stored.First = func(seed, ordinal uint64) (data []byte, shared bool, err error) {
		data, err = v.init.data(v.typ, seed, ordinal)
		if err != nil || data == nil {
			return nil, false, err
		}
		data = v.toStorage(data)
		return data, v.init.hasArray && raw.Overlap(data, v.init.array.host), nil
	}
	return stored
}

func (v *Var) check() error {
	if v == nil || v.ir == nil {
		return fmt.Errorf("the variable is nil or empty: make one with NewParam or NewBuffer")
	}
	return v.err
}

func (v *Var) describe() string {
	if name := v.name.Load(); name != nil && *name != "" {
		return *name
	}
	return v.ir.Name
}

// Init gives a variable its first value. The zero Init gives zeros.
//
// Random values come from the engine's [Seed] and the order in which the engine meets its variables, so the same
// code gives the same weights on every device.
type Init struct {
	constant float64
	draw     func(*rand.Rand) float64
	array    *Array
	hasArray bool
	source   *Var   // a clone starts from its original's value
	zeroed   [2]int // a range of elements
}

// Constant sets every element to x.
func Constant(x float64) Init { return Init{constant: x} }

// Uniform draws each element evenly from lo up to hi.
func Uniform(lo, hi float64) Init {
	return Init{draw: func(r *rand.Rand) float64 { return lo + (hi-lo)*r.Float64() }}
}

// Normal draws each element from a normal distribution.
func Normal(mean, deviation float64) Init {
	return Init{draw: func(r *rand.Rand) float64 { return mean + deviation*r.NormFloat64() }}
}

// Values takes the elements of an array, in row-major order. A host array must not change while the variable is in
// use; one on a device, or still on its way, is read now.
func Values(a *Array) Init {
	if a != nil && (a.engine != nil || a.run != nil) {
		a = a.Cast(a.DType()) // reading it later would need an engine's lock, which is held by then
	}
	return Init{array: a, hasArray: true}
}

// data returns the first value of a variable of type t, or nil for zeros.
func (init Init) data(t ir.Type, seed, ordinal uint64) ([]byte, error) {
	switch {
	case init.hasArray:
		data, err := init.array.bytes(context.Background())
		return ir.ConvertData(data, init.array.typ.DType, t.DType), err
	case init.draw == nil && init.constant == 0:
		return nil, nil
	}
	data := raw.Make(t.Bytes())
	inChunks(t.Shape.Size(), func(chunk, from, to int) {
		random := rand.New(rand.NewPCG(mix(seed), mix(ordinal<<32|uint64(chunk))))
		x := init.constant
		for i := from; i < to; i++ {
			if init.draw != nil {
				x = init.draw(random)
			}
			if i < init.zeroed[0] || i >= init.zeroed[1] {
				t.DType.Put(data, i, ir.ScalarOf(t.DType, x))
			}
		}
	})
	return data, nil
}

// mix spreads nearby seeds apart, by the finaliser of SplitMix64.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// inChunks divides n elements into chunks of a fixed size, so that results do not depend on the number of
// processors, and fills them side by side.
func inChunks(n int, fill func(chunk, from, to int)) {
	const size = 1 << 18
	var chunks sync.WaitGroup
	for from := 0; from < n; from += size {
		chunks.Go(func() { fill(from/size, from, min(from+size, n)) })
	}
	chunks.Wait()
}
