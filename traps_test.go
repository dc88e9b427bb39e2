package kiln_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

// Each surprise of tracing either works, fails loudly, or is in the package's documentation.

func TestTrapGoValuesAndBranchesAreFrozen(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		factor, negate, offsets := 2, false, []float32{10, 20}
		p := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
			y := in[0].Mul(factor).Add(g.Const(kiln.NewArray(offsets)))
			if negate {
				y = y.Neg()
			}
			return tensors{y}
		})
		holds(t, enginetest.Call(t, p, vector(1, 2))[0], 12, 24)
		factor, negate, offsets[0] = 3, true, 0
		holds(t, enginetest.Call(t, p, vector(1, 2))[0], 12, 24)
		holds(t, enginetest.Call(t, p, vector(1))[0], -3, -23) // a new shape is a new trace
	})
}

func TestTrapInputsAndVariablesAreNotFrozen(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		rate, traces := kiln.NewBuffer(kiln.Float32, kiln.Init{}), 0
		p := eng.Compile(unary(func(x kiln.Tensor) kiln.Tensor { traces++; return x.Mul(rate) }))
		for x := 0.0; x < 5; x++ {
			must(t, eng.Set(rate, kiln.Scalar(x)))
			holds(t, enginetest.Call(t, p, kiln.Scalar(float32(x)))[0], x*x)
		}
		if traces != 1 {
			t.Errorf("%d traces", traces)
		}
	})
}

func TestTrapVariableMadeInAStepIsNewForEachShape(t *testing.T) {
	p := enginetest.Open(t, "cpu").Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
		return accumulateInto(kiln.NewBuffer(kiln.Float32, kiln.Init{}))(g, in[0].Sum())
	})
	holds(t, enginetest.Call(t, p, vector(1))[0], 1)
	holds(t, enginetest.Call(t, p, vector(1))[0], 2)
	holds(t, enginetest.Call(t, p, vector(1, 0))[0], 1)
}

func TestTrapRandomNumbersDifferAtEachUseAndRun(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		step := func(g *kiln.Graph, _ ...kiln.Tensor) tensors { return tensors{g.Uniform(4), g.Uniform(4)} }
		var drawn []float64
		for _, p := range slices.Repeat([]*kiln.Program{eng.Compile(step), eng.Compile(step)}, 4) {
			for _, a := range enginetest.Call(t, p) {
				drawn = append(drawn, enginetest.Floats(t, a)...)
			}
		}
		slices.Sort(drawn)
		if len(slices.Compact(drawn)) != 64 {
			t.Errorf("numbers repeat: %v", drawn)
		}
	})
}

func TestTrapResultDoesNotAliasAVariable(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		v := param(1, 2)
		read := enginetest.Run(t, eng, func(g *kiln.Graph, _ ...kiln.Tensor) tensors { return tensors{g.Read(v)} }, nil,
			kiln.OnDevice())[0]
		got := get(t, eng, v)
		enginetest.Run(t, eng, accumulateInto(v), arrays(vector(1, 1)))
		holds(t, read, 1, 2)
		holds(t, got, 1, 2)
	})
}

func TestTrapTensorHasNoValueWhileTraced(t *testing.T) {
	var printed string
	fails(t, attempt(enginetest.Open(t, "cpu").Compile(unary(func(x kiln.Tensor) kiln.Tensor {
		printed = fmt.Sprint(x)
		x.Value()
		return x
	})), vector(1, 2)), "Eager")
	if printed != "f32[2]" {
		t.Errorf("printed %q", printed)
	}
}

func TestTrapLeftoversOfAnEarlierTraceFail(t *testing.T) {
	eng, v := enginetest.Open(t, "cpu"), param(1, 2)
	var old kiln.Tensor
	enginetest.Run(t, eng, unary(func(x kiln.Tensor) kiln.Tensor { old = x; return x }), arrays(vector(1, 2)))
	identity := func(dy kiln.Tensor) tensors { return tensors{dy} }
	for name, use := range map[string]func(x kiln.Tensor){
		"right operand":     func(x kiln.Tensor) { x.Add(old) },
		"left operand":      func(x kiln.Tensor) { old.Add(x) },
		"assigned":          func(x kiln.Tensor) { x.Graph().Assign(v, old) },
		"checked":           func(x kiln.Tensor) { x.Graph().Check(old.Less(0), "no") },
		"differentiated":    func(x kiln.Tensor) { kiln.Grad(x.Sum(), old) },
		"input of WithGrad": func(x kiln.Tensor) { x.WithGrad(identity, old) },
		"custom gradient": func(x kiln.Tensor) {
			kiln.Grad(x.WithGrad(func(kiln.Tensor) tensors { return tensors{old} }, x).Sum(), x)
		},
		"composed result": func(x kiln.Tensor) {
			(&kiln.Op{Compose: func(...kiln.Tensor) tensors { return tensors{old} }}).Apply(tensors{x}, x)
		},
		"kept":          func(kiln.Tensor) { old.Keep("old") },
		"gradient kept": func(kiln.Tensor) { old.KeepGrad("old") },
		"graph assigns": func(kiln.Tensor) { old.Graph().Assign(v, 0) },
		"graph checks":  func(kiln.Tensor) { old.Graph().Check(old.Less(0), "no") },
		"graph's mode":  func(kiln.Tensor) { old.Graph().With(func() {}, kiln.Training()) },
	} {
		t.Run(name, func(t *testing.T) {
			fails(t, attempt(eng.Compile(unary(func(x kiln.Tensor) kiln.Tensor { use(x); return x })), vector(1, 2)),
				"traps_test.go:", "trace")
		})
	}
	fails(t, attempt(eng.Compile(unary(func(kiln.Tensor) kiln.Tensor { return old })), vector(1, 2)),
		"not a tensor of this trace")
}

func TestTrapStepMayUseItsEngine(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		v := param(1, 2)
		holds(t, enginetest.Run(t, eng, func(g *kiln.Graph, _ ...kiln.Tensor) tensors {
			return tensors{g.Const(enginetest.Run(t, eng, double, arrays(get(t, eng, v)))[0])}
		}, nil)[0], 2, 4)
	})
}
