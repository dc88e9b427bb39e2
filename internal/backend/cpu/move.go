package cpu

import (
	"github.com/kiln/kiln/internal/backend/cpu/simd"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// mover moves n elements between a register, from at, and memory, from an address and step apart.
type mover func(r *register, at, n int, memory []byte, address, step int)

func gather[To, From number](dst []To, memory []byte, address, step int) {
	src := raw.As[From](memory)
	for i := range dst {
		dst[i] = To(src[address+i*step])
	}
}

func scatter[To, From number](memory []byte, address, step int, src []From) {
	dst := raw.As[To](memory)
	for i, x := range src {
		dst[address+i*step] = To(x)
	}
}

// loadPositions is the mover that puts the addresses themselves into a register of floats.
func loadPositions(r *register, at, n int, _ []byte, address, step int) {
	if step == 0 {
		simd.Fill(r.f[at:at+n], float32(address))
		return
	}
	for i := range n {
		r.f[at+i] = float32(address + i*step)
	}
}

// loader returns the mover for a type of memory and a class of register. Runs are often short, so the common ones,
// at the usual step, get code without branches.
func loader(d ir.DType, c class, usualStep int) mover {
	_, widen := halfFormat(d)
	switch bytes := d.Size() == 1 && c == floats; {
	case d == ir.F32 && usualStep == 1:
		return func(r *register, at, n int, memory []byte, address, _ int) {
			copy(r.f[at:at+n], raw.As[float32](memory)[address:])
		}
	case d == ir.I32 && c == floats:
		return integerLoader(simd.FromInt32)
	case d == ir.I8 && c == floats:
		return integerLoader(simd.FromInt8)
	case bytes && usualStep == 1:
		return func(r *register, at, n int, memory []byte, address, _ int) {
			simd.FromUint8(r.f[at:at+n], memory[address:address+n])
		}
	case bytes:
		d = ir.Bool
	}
	return func(r *register, at, n int, memory []byte, address, step int) {
		switch {
		case d == ir.F32 && step == 0:
			simd.Fill(r.f[at:at+n], raw.As[float32](memory)[address])
		case d == ir.F32:
			gather[float32, float32](r.f[at:at+n], memory, address, step)
		case d == ir.Bool:
			gather[float32, uint8](r.f[at:at+n], memory, address, step)
		case d == ir.U8:
			gather[int64, uint8](r.i[at:at+n], memory, address, step)
		case d == ir.I32:
			gather[int64, int32](r.i[at:at+n], memory, address, step)
		case d == ir.I64:
			gather[int64, int64](r.i[at:at+n], memory, address, step)
		case widen != nil && step == 1:
			widen(r.f[at:at+n], raw.As[uint16](memory)[address:address+n])
		default:
			for i := range n {
				r.put(at+i, d.Get(memory, address+i*step))
			}
		}
	}
}

// integerLoader returns the mover of integers into a register of floats, given the vector code for a run of them.
func integerLoader[T int8 | int32](vector func([]float32, []T)) mover {
	return func(r *register, at, n int, memory []byte, address, step int) {
		if step == 1 {
			vector(r.f[at:at+n], raw.As[T](memory)[address:])
		} else {
			gather[float32, T](r.f[at:at+n], memory, address, step)
		}
	}
}

func storer(d ir.DType, c class) mover {
	narrow, _ := halfFormat(d)
	if (d == ir.U8 || d == ir.I8) && c == floats {
		return storeBytes
	}
	return func(r *register, at, n int, memory []byte, address, step int) {
		switch {
		case d == ir.F32 && step == 1:
			copy(raw.As[float32](memory)[address:], r.f[at:at+n])
		case d == ir.F32:
			scatter[float32](memory, address, step, r.f[at:at+n])
		case d == ir.Bool:
			scatter[uint8](memory, address, step, r.f[at:at+n])
		case d == ir.U8:
			scatter[uint8](memory, address, step, r.i[at:at+n])
		case d == ir.I32:
			scatter[int32](memory, address, step, r.i[at:at+n])
		case narrow != nil && step == 1:
			narrow(raw.As[uint16](memory)[address:address+n], r.f[at:at+n])
		default:
			for i := range n {
				d.Put(memory, address+i*step, r.get(d, at+i))
			}
		}
	}
}

func adder(d ir.DType) mover {
	return func(r *register, at, n int, memory []byte, address, step int) {
		if d == ir.F32 && step == 1 {
			dst := raw.As[float32](memory)[address : address+n]
			simd.Add(dst, dst, r.f[at:at+n])
			return
		}
		for i := range n {
			d.Put(memory, address+i*step, ir.OpAdd.Eval(d, d.Get(memory, address+i*step), r.get(d, at+i)))
		}
	}
}

// storeBytes casts floats to int32 and then to bytes, as it stores them.
func storeBytes(r *register, at, n int, memory []byte, address, step int) {
	if step == 1 {
		simd.ToUint8(memory[address:address+n], r.f[at:])
		return
	}
	for i := range n {
		simd.ToUint8(memory[address+i*step:][:1], r.f[at+i:])
	}
}
