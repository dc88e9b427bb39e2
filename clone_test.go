package kiln_test

import (
	"io"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/optim"
)

func TestClone(t *testing.T) {
	type model struct {
		base
		Tied   *kiln.Var
		Heads  map[string][]any
		Loop   *ring
		Shared *kiln.Var `kiln:"-"`
		Width  int
	}
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		gain, head, loop := param(1, 2), &base{param(3)}, &ring{W: param(4)}
		loop.Next = loop
		original := &model{base{gain}, gain, map[string][]any{"a": {head}}, loop, param(5), 7}
		must(t, eng.Set(gain, vector(10, 20)))
		twin, err := kiln.Clone(original)
		must(t, err)
		switch {
		case twin.Gain == gain || twin.Heads["a"][0].(*base).Gain == head.Gain || twin.Loop.W == loop.W:
			t.Fatal("the clone shares a variable")
		case original.Gain != gain || original.Heads["a"][0] != head || loop.Next != loop:
			t.Fatal("the original has changed")
		case twin.Tied != twin.Gain || twin.Loop.Next != twin.Loop || twin.Shared != original.Shared || twin.Width != 7:
			t.Fatalf("the clone is not built as the original is: %+v", twin)
		case names(kiln.Vars(twin).Params()) != names(kiln.Vars(original)):
			t.Fatalf("the clone has %q", names(kiln.Vars(twin)))
		}
		holds(t, get(t, eng, twin.Gain), 10, 20)
		must(t, eng.Set(gain, vector(0, 0)))
		holds(t, get(t, eng, twin.Gain), 10, 20)
	})
}

// A teacher or a target network is a clone that no optimizer and no file ever asks about.
func TestCloneAsAFrozenTeacher(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		student := base{param(1, 2)}
		teacher, err := kiln.Clone(student)
		must(t, err)
		opt := optim.NewSGD(kiln.Vars(student), 1)
		enginetest.Run(t, eng, unary(func(x kiln.Tensor) kiln.Tensor {
			opt.Minimize(x.Mul(student.Gain).Mul(teacher.Gain).Sum())
			return x
		}), arrays(vector(1, 1)))
		must(t, eng.Save(io.Discard, kiln.Vars(student)))
		holds(t, get(t, eng, student.Gain), 0, 0)
		holds(t, get(t, eng, teacher.Gain), 1, 2)
	})
}

func TestCopy(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		a, b := param(1, 2), param(3, 4)
		both, other := kiln.Vars([]*kiln.Var{a, b}), enginetest.Open(t, "cpu")
		must(t, other.Set(a, vector(5, 6)))
		holds(t, get(t, eng, a), 1, 2)

		must(t, eng.Copy(both, other, both))
		holds(t, get(t, eng, a), 5, 6)

		must(t, eng.Copy(both, eng, kiln.Vars([]*kiln.Var{b, a})))
		holds(t, get(t, eng, a), 3, 4)
		holds(t, get(t, eng, b), 5, 6)

		_, err := eng.Compile(accumulateInto(a)).Run(t.Context(), vector(1, 1))
		must(t, err)
		must(t, eng.Copy(kiln.Vars(b), eng, kiln.Vars(a)))
		must(t, other.Copy(both, eng, both))
		holds(t, get(t, other, b), 4, 5)

		fails(t, eng.Copy(both, other, kiln.Vars(a)), "1 variables to 2")
		fails(t, eng.Copy(kiln.Vars(a), other, kiln.Vars(param(1))), "f32[1]", "f32[2]")
		fails(t, eng.Copy(both, nil, both), "engine is nil")
	})
}

func TestSet(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		v, data := param(0, 0), []float32{1, 2}
		must(t, eng.Set(v, kiln.NewArray(data)))
		clear(data)
		holds(t, get(t, eng, v), 1, 2)
		must(t, eng.Set(v, labels(3, 4)))
		holds(t, get(t, eng, v), 3, 4)
		onDevice := upload(t, eng, vector(5, 6))
		must(t, eng.Set(v, onDevice))
		must(t, onDevice.Free())
		fails(t, eng.Set(v, onDevice), "freed")
		fails(t, eng.Set(v, vector(1)), "f32[2]", "f32[1]")
		fails(t, eng.Set(nil, vector(1)), "variable is nil")
		fails(t, eng.Set(v, nil), "array is nil")
		holds(t, get(t, eng, v), 5, 6)
	})
}
