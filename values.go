package kiln

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
)

// Get returns a variable's value, after all queued runs, as a host array.
func (e *Engine) Get(v *Var) (*Array, error) {
	if err := v.check(); err != nil {
		return nil, err
	}
	data, err := e.snapshot([]namedVar{{v: v}})
	if err != nil {
		return nil, err
	}
	return &Array{typ: v.typ, host: data[0]}, nil
}

// snapshot reads variables with no run in between.
func (e *Engine) snapshot(vars []namedVar) ([][]byte, error) {
	data := make([][]byte, len(vars))
	return data, e.inner().Drained(context.Background(), func(s *engine.Store) error {
		for i, entry := range vars {
			stored, err := s.Read(entry.v.inner())
			if err != nil {
				return err
			}
			data[i] = entry.v.fromStorage(stored)
		}
		return nil
	})
}

// Set gives a variable the value of an array of its shape, for the runs queued from now on.
// The elements are converted to the variable's type. The array may be reused once Set returns.
func (e *Engine) Set(v *Var, a *Array) error {
	if err := errors.Join(v.check(), a.check()); err != nil {
		return err
	}
	if !a.typ.Shape.Equal(v.typ.Shape) {
		return fmt.Errorf("%s is %v, and cannot be set to %v", v.describe(), v.typ, a.typ)
	}
	if a.engine == e && a.typ.DType == v.ir.DType && v.order == nil && !e.core.IsSharded(v.ir) {
		return e.do(func(s *engine.Store) error {
			if a.buffer == nil {
				return errFreed
			}
			return s.WriteBuffer(v.inner(), a.buffer)
		})
	}
	data, err := a.bytes(context.Background())
	if err != nil {
		return err
	}
	data = v.toStorage(ir.ConvertData(data, a.typ.DType, v.ir.DType))
	return e.do(func(s *engine.Store) error { return s.Write(v.inner(), data) })
}

// Copy gives each variable of dst, on e, the value that the one at the same place in src has on the engine from,
// which may be e itself. With the same set on both sides it moves a model between engines.
// No run sees some of the variables changed and others not.
func (e *Engine) Copy(dst *VarSet, from *Engine, src *VarSet) error {
	if err := errors.Join(dst.Err(), src.Err()); err != nil {
		return err
	}
	if dst.Len() != src.Len() {
		return fmt.Errorf("cannot copy %d variables to %d", src.Len(), dst.Len())
	}
	targets, direct := map[*Var]bool{}, from == e
	for i, to := range dst.entries {
		if v := src.entries[i]; !v.v.typ.Same(to.v.typ) {
			return fmt.Errorf("cannot copy %s, %v, to %s, %v", v.names[0], v.v.typ, to.names[0], to.v.typ)
		}
		targets[to.v], direct = true, direct && slices.Equal(to.v.order, src.entries[i].v.order)
	}
	for _, v := range src.All() {
		direct = direct && !targets[v]
	}
	if direct {
		return e.do(func(s *engine.Store) (err error) {
			for i := 0; i < dst.Len() && err == nil; i++ {
				err = s.Copy(dst.At(i).inner(), src.At(i).inner())
			}
			return err
		})
	}
	data, err := from.snapshot(src.entries)
	if err != nil {
		return err
	}
	var vars []engine.Var
	for i, to := range dst.entries {
		vars, data[i] = append(vars, to.v.inner()), to.v.toStorage(data[i])
	}
	return e.do(func(s *engine.Store) error { return s.Take(vars, data) })
}

// Release frees the engine's values of some variables, once the runs queued so far are done with them.
// A variable that is used again starts anew from its [Init].
func (e *Engine) Release(vars *VarSet) error {
	if err := vars.Err(); err != nil {
		return err
	}
	var stored []*ir.Var
	for _, v := range vars.All() {
		stored = append(stored, v.ir)
	}
	return e.do(func(s *engine.Store) error { return s.Release(stored...) })
}
