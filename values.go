package kiln

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// value is what an engine holds of one variable.
type value struct {
	typ    ir.Type
	buffer backend.Buffer
	// narrow is the bfloat16 copy that bf16 programs read. Those that train write it along with buffer;
	// after any other change it is stale until a program needs it.
	narrow backend.Buffer
	fresh  bool
	// changed is the engine's clock at the last change.
	changed uint64
}

// touch notes that a value has changed.
func (e *Engine) touch(val *value) {
	e.clock++
	val.changed, val.fresh = e.clock, false
}

// valueOf returns a variable's value, giving it its first one if need be. The lock must be held.
func (e *Engine) valueOf(v *Var) (*value, error) {
	if val := e.values[v.ir]; val != nil {
		return val, nil
	}
	if v.init.draw != nil {
		e.drawn++
	}
	var fill func(backend.Buffer) error
	if v.init.source != nil {
		original, err := e.valueOf(v.init.source)
		if err != nil {
			return nil, err
		}
		fill = func(b backend.Buffer) error { return e.device.Copy(b, original.buffer) }
	} else {
		fill = func(b backend.Buffer) error {
			data, err := v.init.data(v.typ, e.seed, e.drawn)
			if err != nil || data == nil {
				return err
			}
			return e.device.Write(b, v.toStorage(data))
		}
	}
	return e.create(v, fill)
}

func (e *Engine) create(v *Var, fill func(backend.Buffer) error) (*value, error) {
	buffer, err := e.device.Alloc(v.ir.Bytes())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", v.describe(), err)
	}
	if err := fill(buffer); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", v.describe(), err), buffer.Free())
	}
	e.values[v.ir] = &value{typ: v.typ, buffer: buffer}
	e.touch(e.values[v.ir])
	return e.values[v.ir], nil
}

// overwrite gives a variable a new value, without first making the one that it would replace.
func (e *Engine) overwrite(v *Var, fill func(backend.Buffer) error) error {
	if val := e.values[v.ir]; val != nil {
		e.touch(val)
		return fill(val.buffer)
	}
	_, err := e.create(v, fill)
	return err
}

func (e *Engine) write(v *Var, data []byte) error {
	return e.overwrite(v, func(b backend.Buffer) error { return e.device.Write(b, v.toStorage(data)) })
}

func (e *Engine) read(v *Var) ([]byte, error) {
	val, err := e.valueOf(v)
	if err != nil {
		return nil, err
	}
	data := raw.Make(v.ir.Bytes())
	err = e.device.Read(data, val.buffer)
	return v.fromStorage(data), err
}

// narrowed returns the up-to-date bfloat16 copy of a value.
func (e *Engine) narrowed(ctx context.Context, val *value) (_ backend.Buffer, err error) {
	if val.fresh {
		return val.narrow, nil
	}
	size := val.typ.Shape.Size()
	if val.narrow == nil {
		if val.narrow, err = e.device.Alloc(size * ir.BF16.Size()); err != nil {
			return nil, err
		}
	}
	if e.casts[size] == nil {
		flat := ir.Type{DType: val.typ.DType, Shape: ir.Shape{size}}
		cast := new(ir.Builder).Input(0, flat).Cast(ir.BF16)
		g := &ir.Graph{Inputs: []ir.Type{flat}, Outputs: []*ir.Node{cast}}
		exe, err := e.device.Compile(context.Background(), g.Collect(), backend.Options{})
		if err != nil {
			return nil, err
		}
		e.casts[size] = exe
	}
	_, err = e.casts[size].Run(ctx, nil, []backend.Value{{Device: val.buffer}}, []backend.Value{{Device: val.narrow}})
	val.fresh = err == nil
	return val.narrow, err
}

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
	ctx, data := context.Background(), make([][]byte, len(vars))
	return data, e.locked(ctx, func() error {
		err := e.drain(ctx)
		for i := 0; i < len(vars) && err == nil; i++ {
			data[i], err = e.read(vars[i].v)
		}
		return err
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
	ctx := context.Background()
	if a.engine == e && a.typ.DType == v.ir.DType && v.order == nil {
		return e.locked(ctx, func() error {
			if a.buffer == nil {
				return errFreed
			}
			return e.overwrite(v, func(b backend.Buffer) error { return e.device.Copy(b, a.buffer) })
		})
	}
	data, err := a.bytes(ctx)
	if err != nil {
		return err
	}
	return e.locked(ctx, func() error { return e.write(v, ir.ConvertData(data, a.typ.DType, v.ir.DType)) })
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
		return e.locked(context.Background(), func() error { return e.copyWithin(dst, src) })
	}
	data, err := from.snapshot(src.entries)
	if err != nil {
		return err
	}
	return e.writeAll(dst.entries, data)
}

func (e *Engine) copyWithin(dst, src *VarSet) error {
	for i, to := range dst.entries {
		val, err := e.valueOf(src.entries[i].v)
		if err == nil {
			err = e.overwrite(to.v, func(b backend.Buffer) error { return e.device.Copy(b, val.buffer) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeAll sets variables with no run in between.
func (e *Engine) writeAll(vars []namedVar, data [][]byte) error {
	return e.locked(context.Background(), func() error {
		for i, entry := range vars {
			if err := e.write(entry.v, data[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

// takeAll sets variables with no run in between, or none if there is no room for all. The elements are as the variables
// are stored, and the engine may keep them.
func (e *Engine) takeAll(vars *VarSet, data map[*Var][]byte) error {
	return e.locked(context.Background(), func() (err error) {
		made := map[*Var]*value{}
		for _, v := range vars.All() {
			if _, given := data[v]; !given || e.values[v.ir] != nil {
				continue
			}
			buffer, err := e.device.Take(data[v])
			if err != nil {
				for _, val := range made {
					err = errors.Join(err, val.free())
				}
				return fmt.Errorf("%s: %w", v.describe(), err)
			}
			made[v] = &value{typ: v.typ, buffer: buffer}
		}
		for v, elements := range data {
			if made[v] != nil {
				e.values[v.ir] = made[v]
			} else {
				err = errors.Join(err, e.device.Write(e.values[v.ir].buffer, elements))
			}
			e.touch(e.values[v.ir])
		}
		return err
	})
}

// Release frees the engine's values of some variables, once the runs queued so far are done with them.
// A variable that is used again starts anew from its [Init].
func (e *Engine) Release(vars *VarSet) error {
	if err := vars.Err(); err != nil {
		return err
	}
	return e.locked(context.Background(), func() (err error) {
		for _, v := range vars.All() {
			err = errors.Join(err, e.values[v.ir].free())
			delete(e.values, v.ir)
			delete(e.unseen, v)
		}
		e.generation++
		return err
	})
}

func (val *value) free() error {
	switch {
	case val == nil:
		return nil
	case val.narrow == nil:
		return val.buffer.Free()
	}
	return errors.Join(val.buffer.Free(), val.narrow.Free())
}
