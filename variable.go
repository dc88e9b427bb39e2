package kiln

import (
	"fmt"
	"slices"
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
	case init.invalid != nil && v.typ.Shape.Size() > 0:
		v.err = init.invalid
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
