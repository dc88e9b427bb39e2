package cpu

import (
	"github.com/kiln/kiln/internal/backend/cpu/simd"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// The ops that have vector code for float32. The others take the scalar definition in the table of ops.
var (
	vectorUnary = map[ir.Op]func(dst, a []float32){
		ir.OpNeg: simd.Neg, ir.OpAbs: simd.Abs, ir.OpExp: simd.Exp, ir.OpLog: simd.Log, ir.OpSqrt: simd.Sqrt,
		ir.OpRsqrt: simd.Rsqrt, ir.OpTanh: simd.Tanh, ir.OpSigmoid: simd.Sigmoid, ir.OpErf: simd.Erf,
		ir.OpFloor: simd.Floor, ir.OpCeil: simd.Ceil, ir.OpRound: simd.Round,
	}
	vectorBinary = map[ir.Op]func(dst, a, b []float32){
		ir.OpAdd: simd.Add, ir.OpSub: simd.Sub, ir.OpMul: simd.Mul, ir.OpDiv: simd.Div,
		ir.OpMax: simd.Max, ir.OpMin: simd.Min,
		ir.OpEq: simd.Equal, ir.OpNe: simd.NotEqual, ir.OpLt: simd.Less, ir.OpLe: simd.LessEq,
	}
	// vectorScalar has, for a scalar on the left and for one on the right, the form that takes it as a number.
	vectorScalar = map[ir.Op][2]func(dst, a []float32, s float32){
		ir.OpAdd: {simd.AddScalar, simd.AddScalar},
		ir.OpMul: {simd.MulScalar, simd.MulScalar},
		ir.OpMax: {simd.MaxScalar, simd.MaxScalar},
		ir.OpMin: {simd.MinScalar, simd.MinScalar},
		ir.OpSub: {simd.ScalarSub, func(dst, a []float32, s float32) { simd.AddScalar(dst, a, -s) }},
		ir.OpDiv: {simd.ScalarDiv, nil},
	}
)

func hasScalarForm(in *loop.Instr, side int) bool {
	return classOf(in.DType) == floats && len(in.Args) == 2 && vectorScalar[in.Op][side] != nil
}

// elementwise returns the op for an instruction whose last operand has type from. If scalar is not negative, that
// operand is a single number.
func elementwise(in *loop.Instr, from ir.DType, id int, args []int, scalar int) op {
	a, b := args[0], args[len(args)-1]
	switch {
	case scalar >= 0:
		f, x, s := vectorScalar[in.Op][scalar], args[1-scalar], args[scalar]
		return func(w *worker) { f(w.target(id).f, w.registers[x].f, w.registers[s].f[0]) }
	case in.Op == ir.OpSelect:
		return func(w *worker) {
			dst, cond, then, otherwise := w.target(id), w.registers[a].f, &w.registers[args[1]], &w.registers[b]
			if dst.f != nil {
				simd.Select(dst.f, cond, then.f, otherwise.f)
			}
			choose(dst.d, cond, then.d, otherwise.d)
			choose(dst.i, cond, then.i, otherwise.i)
		}
	case in.Op == ir.OpMulAdd:
		return func(w *worker) {
			simd.MulAdd(w.target(id).f, w.registers[a].f, w.registers[args[1]].f, w.registers[b].f)
		}
	case in.Op == ir.OpCast:
		f := caster(from, in.DType)
		return func(w *worker) { f(*w.target(id), w.registers[a]) }
	}
	if f := vectorBinary[in.Op]; f != nil && classOf(from) == floats {
		return func(w *worker) { f(w.target(id).f, w.registers[a].f, w.registers[b].f) }
	}
	f := binary(in.Op, from)
	return func(w *worker) { f(*w.target(id), w.registers[a], w.registers[b]) }
}

func choose[T any](dst []T, cond []float32, then, otherwise []T) {
	for i := range dst {
		dst[i] = otherwise[i]
		if cond[i] != 0 {
			dst[i] = then[i]
		}
	}
}

// binary returns the function for an op on elements of type d. An op of one operand ignores the second.
func binary(op ir.Op, d ir.DType) func(dst, a, b register) {
	info, c := op.Info(), classOf(d)
	switch one, two := vectorUnary[op], vectorBinary[op]; {
	case c == floats && one != nil:
		return func(dst, a, _ register) { one(dst.f, a.f) }
	case c == floats && two != nil:
		return func(dst, a, b register) { two(dst.f, a.f, b.f) }
	case c == floats:
		return func(dst, a, b register) {
			for i := range dst.f {
				dst.f[i] = float32(info.Float(float64(a.f[i]), float64(b.f[i])))
			}
		}
	case info.Compare && c == doubles:
		return func(dst, a, b register) { compare(op, dst.f, a.d, b.d) }
	case info.Compare:
		return func(dst, a, b register) { compare(op, dst.f, a.i, b.i) }
	case c == doubles:
		return func(dst, a, b register) {
			for i := range dst.d {
				dst.d[i] = info.Float(a.d[i], b.d[i])
			}
		}
	}
	return func(dst, a, b register) {
		for i := range dst.i {
			dst.i[i] = d.Wrap(info.Int(a.i[i], b.i[i]))
		}
	}
}

func compare[T int64 | float64](op ir.Op, dst []float32, a, b []T) {
	truth := [2]float32{0, 1}
	a, b = a[:len(dst)], b[:len(dst)]
	switch op {
	case ir.OpEq:
		for i := range dst {
			dst[i] = truth[bit(a[i] == b[i])]
		}
	case ir.OpNe:
		for i := range dst {
			dst[i] = truth[bit(a[i] != b[i])]
		}
	case ir.OpLt:
		for i := range dst {
			dst[i] = truth[bit(a[i] < b[i])]
		}
	default:
		for i := range dst {
			dst[i] = truth[bit(a[i] <= b[i])]
		}
	}
}

func bit(b bool) uint8 {
	if b {
		return 1
	}
	return 0
}

func caster(from, to ir.DType) func(dst, src register) {
	switch narrow, widen := halfFormat(to); {
	case classOf(from) == floats && narrow != nil:
		return func(dst, src register) {
			var halves [256]uint16
			for at := 0; at < len(dst.f); at += len(halves) {
				n := min(len(halves), len(dst.f)-at)
				narrow(halves[:n], src.f[at:at+n])
				widen(dst.f[at:at+n], halves[:n])
			}
		}
	case classOf(from) == floats && to == ir.F32, from.IsInt() && to.IsInt() && to.Covers(from):
		return register.copyFrom
	case from == ir.F32 && to == ir.I32:
		return func(dst, src register) {
			for i, x := range src.f[:len(dst.i)] {
				dst.i[i] = int64(x)
				if !(-0x1p31 < x && x < 0x1p31) {
					dst.i[i] = to.Truncate(float64(x))
				}
			}
		}
	case from.IsInt() && to == ir.U8:
		return func(dst, src register) {
			for i, x := range src.i[:len(dst.i)] {
				dst.i[i] = x & 0xff
			}
		}
	case from.IsInt() && to == ir.F32:
		return func(dst, src register) { convert(dst.f, src.i) }
	}
	return func(dst, src register) {
		for i := range len(dst.f) + len(dst.d) + len(dst.i) {
			dst.put(i, src.get(from, i).Convert(from, to))
		}
	}
}

func halfFormat(d ir.DType) (narrow func([]uint16, []float32), widen func([]float32, []uint16)) {
	switch d {
	case ir.BF16:
		return simd.ToBF16, simd.FromBF16
	case ir.F16:
		return simd.ToF16, simd.FromF16
	}
	return nil, nil
}

type number interface {
	uint8 | int8 | int32 | int64 | float32 | float64
}

func convert[To, From number](dst []To, src []From) {
	for i, x := range src[:len(dst)] {
		dst[i] = To(x)
	}
}

func (r register) get(d ir.DType, i int) ir.Scalar {
	switch {
	case r.d != nil:
		return ir.Scalar{F: r.d[i]}
	case r.i != nil:
		return ir.Scalar{I: r.i[i]}
	case d == ir.Bool:
		return ir.Scalar{I: int64(r.f[i])}
	}
	return ir.Scalar{F: float64(r.f[i])}
}

func (r register) put(i int, s ir.Scalar) {
	switch {
	case r.d != nil:
		r.d[i] = s.F
	case r.i != nil:
		r.i[i] = s.I
	case s.I != 0:
		r.f[i] = 1
	default:
		r.f[i] = float32(s.F)
	}
}

func random(id, stream, seed, step int, a *access) op {
	return func(w *worker) {
		dst := w.target(id).f
		at := w.addresses[:len(dst)]
		a.positions(w, at)
		block, values := int64(0), [4]float32{}
		for i, index := range at {
			if i == 0 || index>>2 != block {
				block = index >> 2
				values = ir.Philox(w.registers[seed].i[0], w.registers[step].i[0], stream, block)
			}
			dst[i] = values[index&3]
		}
	}
}
