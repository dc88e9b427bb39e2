package ir

import "math"

// Op names what a node computes.
type Op uint8

// The primitives. A comment gives the node's inputs, and the type of its Attr.
const (
	OpInput   Op = iota // int: the argument's position
	OpVar               // *Var: its value when the step begins
	OpConst             // Scalar: every element
	OpLiteral           // *Literal
	OpIota              // int: each element is its position along this axis
	OpRandom            // seed, step; int: a stream. Uniform in [0, 1)

	OpReshape // x
	OpView    // x; View
	OpPad     // x; Pad
	OpConcat  // parts; int: the axis
	OpDetach  // x, through which no gradient flows
	OpCopy    // x, as a node of its own; optionally []int, to store it with its axes in that order

	OpReduce  // x; Reduce
	OpGather  // x, index; int: the axis
	OpScatter // base, index, source and, optionally, a scalar that disables it; Scatter
	OpMatMul  // those of a Product; MatMul

	OpComposite // any; Composite. Its values are read through OpResult
	OpTuple     // the values that stand for a composite's, inside a rewrite
	OpResult    // a composite; int: which value

	// The rest are elementwise. All their inputs have the node's shape.
	OpCast
	OpSelect // condition, then, otherwise
	OpMulAdd // a*b + c, in kernels only
	OpNeg
	OpAbs
	OpExp
	OpExpm1
	OpLog
	OpLog1p
	OpSqrt
	OpRsqrt
	OpTanh
	OpSigmoid
	OpErf
	OpSin
	OpCos
	OpFloor
	OpCeil
	OpRound
	OpAdd
	OpSub
	OpMul
	OpDiv
	OpRem
	OpPow
	OpMax
	OpMin
	OpEq
	OpNe
	OpLt
	OpLe

	NumOps
)

// OpInfo is what is known of an op. For an elementwise one, Float and Int define its meaning: every back end
// falls back on them, and a nil one means that the op does not take that kind of element.
type OpInfo struct {
	Name    string
	Arity   int
	Float   func(a, b float64) float64
	Int     func(a, b int64) int64
	Compare bool   // the result is a Bool, given as 0 or 1
	Cost    int    // beyond that of an addition
	C       string // its operator in C, or its function's name without the suffix for float
}

func function(name, c string, cost int, f func(float64) float64) OpInfo {
	return OpInfo{Name: name, Arity: 1, C: c, Cost: cost, Float: func(a, _ float64) float64 { return f(a) }}
}

func comparison(name, c string, f func(a, b float64) bool, i func(a, b int64) bool) OpInfo {
	return OpInfo{
		Name: name, Arity: 2, C: c, Compare: true,
		Float: func(a, b float64) float64 { return float64(bit(f(a, b))) },
		Int:   func(a, b int64) int64 { return bit(i(a, b)) },
	}
}

func bit(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

type number interface{ int64 | float64 }

func neg[T number](a, _ T) T     { return -a }
func add[T number](a, b T) T     { return a + b }
func sub[T number](a, b T) T     { return a - b }
func mul[T number](a, b T) T     { return a * b }
func abs[T number](a, _ T) T     { return max(a, -a) }
func larger[T number](a, b T) T  { return max(a, b) }
func smaller[T number](a, b T) T { return min(a, b) }
func eq[T number](a, b T) bool   { return a == b }
func ne[T number](a, b T) bool   { return a != b }
func lt[T number](a, b T) bool   { return a < b }
func le[T number](a, b T) bool   { return a <= b }

func divFloat(a, b float64) float64 { return a / b }

// Integer division truncates, and gives 0 for a divisor of 0: a kernel cannot trap.
func divInt(a, b int64) int64 {
	if b == 0 {
		return 0
	}
	return a / b
}

func remInt(a, b int64) int64 {
	if b == 0 {
		return 0
	}
	return a % b
}

var ops = [NumOps]OpInfo{
	OpInput: {Name: "Input"}, OpVar: {Name: "Var"}, OpConst: {Name: "Const"}, OpLiteral: {Name: "Literal"},
	OpIota: {Name: "Iota"}, OpRandom: {Name: "Random", Cost: 24},
	OpReshape: {Name: "Reshape"}, OpView: {Name: "View"}, OpPad: {Name: "Pad"}, OpConcat: {Name: "Concat"},
	OpDetach: {Name: "Detach"}, OpCopy: {Name: "Copy"},
	OpReduce: {Name: "Reduce"}, OpGather: {Name: "Gather"}, OpScatter: {Name: "Scatter"}, OpMatMul: {Name: "MatMul"},
	OpComposite: {Name: "Composite"}, OpTuple: {Name: "Tuple"}, OpResult: {Name: "Result"},

	OpCast:    {Name: "Cast", Arity: 1},
	OpSelect:  {Name: "Where", Arity: 3},
	OpMulAdd:  {Name: "MulAdd", Arity: 3, C: "fma"},
	OpNeg:     {Name: "Neg", Arity: 1, C: "-", Float: neg[float64], Int: neg[int64]},
	OpAbs:     {Name: "Abs", Arity: 1, C: "k_abs", Float: abs[float64], Int: abs[int64]},
	OpExp:     function("Exp", "exp", 6, math.Exp),
	OpExpm1:   function("Expm1", "expm1", 16, math.Expm1),
	OpLog:     function("Log", "log", 16, math.Log),
	OpLog1p:   function("Log1p", "log1p", 16, math.Log1p),
	OpSqrt:    function("Sqrt", "sqrt", 6, math.Sqrt),
	OpRsqrt:   function("Rsqrt", "rsqrt", 4, func(x float64) float64 { return 1 / math.Sqrt(x) }),
	OpTanh:    function("Tanh", "tanh", 12, math.Tanh),
	OpSigmoid: function("Sigmoid", "k_sigmoid", 10, func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }),
	OpErf:     function("Erf", "erf", 16, math.Erf),
	OpSin:     function("Sin", "sin", 24, math.Sin),
	OpCos:     function("Cos", "cos", 24, math.Cos),
	OpFloor:   function("Floor", "floor", 0, math.Floor),
	OpCeil:    function("Ceil", "ceil", 0, math.Ceil),
	OpRound:   function("Round", "rint", 0, math.RoundToEven),
	OpAdd:     {Name: "Add", Arity: 2, C: "+", Float: add[float64], Int: add[int64]},
	OpSub:     {Name: "Sub", Arity: 2, C: "-", Float: sub[float64], Int: sub[int64]},
	OpMul:     {Name: "Mul", Arity: 2, C: "*", Float: mul[float64], Int: mul[int64]},
	OpDiv:     {Name: "Div", Arity: 2, C: "k_div", Cost: 6, Float: divFloat, Int: divInt},
	OpRem:     {Name: "Rem", Arity: 2, C: "k_rem", Cost: 16, Float: math.Mod, Int: remInt},
	OpPow:     {Name: "Pow", Arity: 2, C: "pow", Cost: 48, Float: math.Pow},
	OpMax:     {Name: "Maximum", Arity: 2, C: "k_max", Float: larger[float64], Int: larger[int64]},
	OpMin:     {Name: "Minimum", Arity: 2, C: "k_min", Float: smaller[float64], Int: smaller[int64]},
	OpEq:      comparison("Equal", "==", eq[float64], eq[int64]),
	OpNe:      comparison("NotEqual", "!=", ne[float64], ne[int64]),
	OpLt:      comparison("Less", "<", lt[float64], lt[int64]),
	OpLe:      comparison("LessEqual", "<=", le[float64], le[int64]),
}

// Info returns the op's entry in the table of ops.
func (op Op) Info() *OpInfo { return &ops[op] }

func (op Op) String() string { return ops[op].Name }

// Elementwise reports whether each element of the result depends only on the same element of each input.
func (op Op) Elementwise() bool { return op >= OpCast }

// Rounds reports whether an elementwise op's result may need rounding to fit the type of its operands.
func (op Op) Rounds() bool {
	switch op {
	case OpCast, OpSelect, OpNeg, OpAbs, OpFloor, OpCeil, OpRound, OpMax, OpMin:
		return false
	}
	return !op.Info().Compare
}

// Eval applies a unary or binary elementwise op to elements of type d. A float result is not rounded.
func (op Op) Eval(d DType, a, b Scalar) Scalar {
	info := op.Info()
	switch {
	case !d.IsFloat():
		return Scalar{I: d.Wrap(info.Int(a.I, b.I))}
	case info.Compare:
		return Scalar{I: int64(info.Float(d.Round(a.F), d.Round(b.F)))}
	}
	return Scalar{F: info.Float(a.F, b.F)}
}

// Identity returns the result of reducing no elements of type d with op.
func (op Op) Identity(d DType) Scalar {
	switch op {
	case OpMul:
		return ScalarOf(d, 1)
	case OpMax:
		if d == Bool {
			return Scalar{}
		}
		return ScalarOf(d, math.Inf(-1))
	case OpMin:
		return ScalarOf(d, math.Inf(1))
	}
	return Scalar{}
}
