package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// Var is a variable as it is stored, with where its first value comes from: Original, First, or else zeros.
type Var struct {
	*ir.Var
	// Label names it in errors.
	Label string
	// Original is the variable that it is a clone of.
	Original *Var
	// First returns its elements, or nil for zeros. If Random, it gets the next number among such variables.
	// The store may keep them, and never writes those that are shared.
	First  func(seed, ordinal uint64) (data []byte, shared bool, err error)
	Random bool

	whole *Var // that it is a share of
}

// Value is what a store holds of one variable.
type Value struct {
	Buffer backend.Buffer
	// Narrow is the bfloat16 copy that bf16 programs read, if Fresh. Those that train write it along with Buffer. After
	// any other change it is stale until a program needs it.
	Narrow backend.Buffer
	Fresh  bool

	typ     ir.Type
	shared  bool   // its memory is a user's array
	changed uint64 // the store's clock at the last change
}

// Store holds the values of variables. The data that it takes and gives is as they are stored.
type Store struct {
	Device backend.Device

	seed       uint64
	values     map[*ir.Var]*Value
	generation int                        // rises when values are released or move
	clock      uint64                     // rises when a value changes
	drawn      uint64                     // variables that have had random values
	casts      map[int]backend.Executable // that refresh bfloat16 copies, by length
	constants  map[compiler.Key]*constant
	sharded    atomic.Pointer[sharded]
}

func newStore(device backend.Device, seed uint64) *Store {
	return &Store{
		Device: device, seed: seed, values: map[*ir.Var]*Value{},
		casts: map[int]backend.Executable{}, constants: map[compiler.Key]*constant{},
	}
}

// touch notes that a value has changed.
func (s *Store) touch(val *Value) {
	s.clock++
	val.changed, val.Fresh = s.clock, false
}

// value returns a variable's value, giving it its first one if need be.
func (s *Store) value(v Var) (*Value, error) {
	if val := s.values[v.Var]; val != nil {
		return val, nil
	}
	if err := s.checkWhole(v); err != nil {
		return nil, err
	}
	if v.Random {
		s.drawn++
	}
	if whole := cmp.Or(v.whole, &v); whole.Original != nil {
		err := s.Copy(*whole, *whole.Original)
		return s.values[v.Var], err
	}
	var data []byte
	var buffer backend.Buffer
	var shared bool
	var err error
	if v.First != nil {
		data, shared, err = v.First(s.seed, s.drawn)
	}
	if err == nil && data != nil {
		buffer, err = s.Device.Take(data)
	} else if err == nil {
		buffer, err = s.Device.Alloc(v.Bytes())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", v.Label, err)
	}
	s.add(v, buffer)
	_, onHost := buffer.(*backend.HostBuffer)
	s.values[v.Var].shared = shared && onHost
	return s.values[v.Var], nil
}

// own gives a value memory of its own, before it is written.
func (s *Store) own(val *Value) error {
	if !val.shared {
		return nil
	}
	buffer, err := s.Device.Alloc(val.typ.Bytes())
	if err != nil {
		return err
	}
	err = errors.Join(s.Device.Copy(buffer, val.Buffer), val.Buffer.Free())
	val.Buffer, val.shared = buffer, false
	s.generation++
	return err
}

// fill gives a variable a new value, without first making the one that it would replace.
func (s *Store) fill(v Var, write func(backend.Buffer) error) error {
	if val := s.values[v.Var]; val != nil {
		if err := s.own(val); err != nil {
			return err
		}
		s.touch(val)
		return write(val.Buffer)
	}
	buffer, err := s.Device.Alloc(v.Bytes())
	if err != nil {
		return fmt.Errorf("%s: %w", v.Label, err)
	}
	if err := write(buffer); err != nil {
		return errors.Join(fmt.Errorf("%s: %w", v.Label, err), buffer.Free())
	}
	s.add(v, buffer)
	return nil
}

func (s *Store) add(v Var, buffer backend.Buffer) {
	s.values[v.Var] = &Value{typ: v.Type, Buffer: buffer}
	s.touch(s.values[v.Var])
}

// Write sets a variable from the host.
func (s *Store) Write(v Var, data []byte) error {
	return s.fill(s.local(v), func(b backend.Buffer) error { return s.Device.Write(b, s.cut(v, data)) })
}

// WriteBuffer sets a variable that is not sharded from the device.
func (s *Store) WriteBuffer(v Var, from backend.Buffer) error {
	return s.fill(v, func(b backend.Buffer) error { return s.Device.Copy(b, from) })
}

// Copy sets a variable from another.
func (s *Store) Copy(v, from Var) error {
	to, source := s.local(v), s.local(from)
	if (to.Var == v.Var) != (source.Var == from.Var) {
		data, err := s.Read(from)
		if err != nil {
			return err
		}
		return s.Write(v, data)
	}
	val, err := s.value(source)
	if err != nil {
		return err
	}
	return s.fill(to, func(b backend.Buffer) error { return s.Device.Copy(b, val.Buffer) })
}

// Take sets variables, or none if there is no room for all. The data is from raw.Make, and the store may keep it.
func (s *Store) Take(vars []Var, data [][]byte) (err error) {
	made := make([]backend.Buffer, len(vars))
	for i, v := range vars {
		vars[i], data[i] = s.local(v), s.cut(v, data[i])
	}
	for i, v := range vars {
		if s.values[v.Var] != nil {
			continue
		}
		made[i], err = s.Device.Take(data[i])
		if err != nil {
			return errors.Join(fmt.Errorf("%s: %w", v.Label, err), free(made[:i]...))
		}
	}
	for i, v := range vars {
		if made[i] != nil {
			s.add(v, made[i])
		} else {
			err = errors.Join(err, s.Write(v, data[i]))
		}
	}
	return err
}

// Read returns a variable's elements.
func (s *Store) Read(v Var) ([]byte, error) {
	held := s.local(v)
	val, err := s.value(held)
	if err != nil {
		return nil, err
	}
	data := raw.Make(held.Bytes())
	if err := s.Device.Read(data, val.Buffer); err != nil || held.Var == v.Var {
		return data, err
	}
	return s.sharded.Load().group.Whole(v, data)
}

// Lend returns a variable's value to a caller who may write it, and must then write Narrow too or clear Fresh. With
// blank, a variable that the store has not met starts as zeros.
func (s *Store) Lend(v Var, blank bool) (*Value, error) {
	if blank {
		v = Var{Var: v.Var, Label: v.Label}
	}
	val, err := s.value(v)
	if err != nil {
		return nil, err
	}
	s.clock++
	val.changed = s.clock
	return val, s.own(val)
}

// Release frees the values of variables that steps may still use, and then find anew.
func (s *Store) Release(vars ...*ir.Var) error {
	s.generation++
	for _, v := range vars {
		vars = append(vars, s.local(Var{Var: v}).Var)
	}
	return s.Drop(vars...)
}

// Drop frees the values of variables that no step will use again.
func (s *Store) Drop(vars ...*ir.Var) (err error) {
	for _, v := range vars {
		if val := s.values[v]; val != nil {
			err = errors.Join(err, free(val.Buffer, val.Narrow))
			delete(s.values, v)
		}
	}
	return err
}

func free(buffers ...backend.Buffer) (err error) {
	for _, b := range buffers {
		if b != nil {
			err = errors.Join(err, b.Free())
		}
	}
	return err
}

// narrowed returns the up-to-date bfloat16 copy of a value.
func (s *Store) narrowed(ctx context.Context, val *Value) (backend.Buffer, error) {
	if val.Fresh {
		return val.Narrow, nil
	}
	size := val.typ.Shape.Size()
	if val.Narrow == nil {
		narrow, err := s.Device.Alloc(size * ir.BF16.Size())
		if err != nil {
			return nil, err
		}
		val.Narrow = narrow
	}
	if s.casts[size] == nil {
		flat := ir.Type{DType: val.typ.DType, Shape: ir.Shape{size}}
		g := &ir.Graph{Inputs: []ir.Type{flat}, Outputs: []*ir.Node{new(ir.Builder).Input(0, flat).Cast(ir.BF16)}}
		exe, err := s.Device.Compile(context.Background(), g.Collect(), backend.Options{})
		if err != nil {
			return nil, err
		}
		s.casts[size] = exe
	}
	_, err := s.casts[size].Run(ctx, nil, []backend.Value{{Device: val.Buffer}}, []backend.Value{{Device: val.Narrow}})
	val.Fresh = err == nil
	return val.Narrow, err
}
