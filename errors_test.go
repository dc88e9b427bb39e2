package kiln_test

import (
	"errors"
	"io"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

func TestMisuseNamesTheOpTheShapesAndTheLine(t *testing.T) {
	w, eng := param(1, 2), enginetest.Open(t, "cpu")
	backward := func(grads ...kiln.Tensor) func(kiln.Tensor) tensors {
		return func(kiln.Tensor) tensors { return grads }
	}
	for _, c := range []struct {
		line   string
		misuse func(x kiln.Tensor)
		want   []string
	}{
		{nextLine(),
			func(x kiln.Tensor) { x.MatMul(x) }, []string{"MatMul", "f32[2 3]"}},
		{nextLine(),
			func(x kiln.Tensor) { x.Add(w) }, []string{"Add", "[2 3]", "[2]"}},
		{nextLine(),
			func(x kiln.Tensor) { x.Reshape(4, -1) }, []string{"Reshape", "[2 3]", "4"}},
		{nextLine(),
			func(x kiln.Tensor) { x.Sum(2) }, []string{"Sum", "[2 3]", "axis"}},
		{nextLine(),
			func(x kiln.Tensor) { x.Mul("two") }, []string{"Mul", "string"}},
		{nextLine(),
			func(x kiln.Tensor) { x.Add(kiln.Tensor{}) }, []string{"Add", "zero Tensor"}},
		{nextLine(),
			func(x kiln.Tensor) { nn.Sequential{nn.NewLinear(4, 5)}.Forward(x) },
			[]string{"nn.Linear", "f32[2 3]", "f32[5 4]"}},
		{nextLine(),
			func(x kiln.Tensor) { x.Graph().Assign(w, x) }, []string{"Assign", "f32[2 3]", "f32[2]"}},
		{nextLine(),
			func(x kiln.Tensor) { x.Graph().Check(x, "no") }, []string{"Check", "bool"}},
		{nextLine(),
			func(x kiln.Tensor) { x.Graph().Uniform(-1) }, []string{"Uniform", "-1"}},
		{nextLine(),
			func(x kiln.Tensor) { x.Graph().Full(99, 1) }, []string{"Full", "99"}},
		{nextLine(),
			func(x kiln.Tensor) { x.Graph().Arange(99, 1) }, []string{"Arange", "99"}},
		{nextLine(),
			func(x kiln.Tensor) { x.Cast(99) }, []string{"Cast", "99"}},
		{nextLine(),
			func(x kiln.Tensor) { kiln.Grad(x, x) }, []string{"Grad", "f32[2 3]", "sum or average"}},
		{nextLine(),
			func(x kiln.Tensor) { kiln.Grad(x.Sum(), x.ArgMax(0)) }, []string{"Grad", "only floats"}},
		{nextLine(),
			func(x kiln.Tensor) { kiln.Grad(x.Sum(), tensors{x}) }, []string{"Grad", "[]kiln.Tensor"}},
		{nextLine(),
			func(x kiln.Tensor) { kiln.Grad(x.WithGrad(backward(), x).Sum(), x) }, []string{"0 tensors for 1 inputs"}},
		{nextLine(),
			func(x kiln.Tensor) { kiln.Grad(x.WithGrad(backward(x.T()), x).Sum(), x) }, []string{"[3 2]", "[2 3]"}},
		{nextLine(),
			func(x kiln.Tensor) { _ = x.Shape()[x.Rank()] }, []string{"panic", "index out of range"}},
		{nextLine(),
			func(kiln.Tensor) { panic("my own") }, []string{"panic: my own"}},
	} {
		p := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
			c.misuse(in[0])
			return in
		})
		t.Run(c.want[0], func(t *testing.T) {
			fails(t, attempt(p, enginetest.Random(1, 2, 3)), append(c.want, c.line)...)
		})
	}
}

func TestFailedTraceChangesNothing(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		v := param(1, 2)
		p := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
			out := accumulateInto(v)(g, in...)
			if len(in) > 1 {
				panic(io.ErrNoProgress)
			}
			return out
		})
		if err := attempt(p, vector(1, 1), vector(1)); !errors.Is(err, io.ErrNoProgress) {
			t.Errorf("got %v", err)
		}
		fails(t, attempt(p), "index out of range")
		fails(t, attempt(eng.Compile(unary(func(kiln.Tensor) kiln.Tensor { return kiln.Tensor{} })), vector(1)),
			"result 0")
		holds(t, enginetest.Call(t, p, vector(1, 1))[0], 2, 3)
	})
}

// classifier is a training step with momentum, which also refuses a loss that is NaN.
type classifier struct {
	step  *kiln.Program
	state *kiln.VarSet
	line  string // of the loss
}

var (
	features   = enginetest.Random(1, 4, 2)
	goodLabels = labels(0, 1, 2, 0)
	badLabels  = labels(0, 1, 7, -1)
)

func newClassifier(t *testing.T, eng *kiln.Engine) *classifier {
	model := nn.NewLinear(2, 3)
	opt := optim.NewSGD(kiln.Vars(model), 0.1, optim.Momentum(0.9))
	c := &classifier{state: kiln.Vars([]any{model, opt.State()})}
	c.step = eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
		c.line = nextLine()
		loss := nn.CrossEntropy(model.Forward(in[0]), in[1])
		opt.Minimize(loss)
		g.Check(loss.IsNaN().Not(), "the loss is NaN")
		return tensors{loss}
	})
	enginetest.Call(t, c.step, features, goodLabels)
	return c
}

func TestBadDataHoldsBackItsUpdate(t *testing.T) {
	nan := float32(math.NaN())
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		c := newClassifier(t, eng)
		before := snapshot(t, eng, c.state)
		bad := dataError(t, attempt(c.step, features, badLabels))
		fails(t, bad, c.line, "CrossEntropy", "7 in row 2", "changed no variable")
		if bad.Index[0] != 2 || bad.Held != 1 {
			t.Errorf("the index is %v, and %d runs were held", bad.Index, bad.Held)
		}
		fails(t, dataError(t, attempt(c.step, kiln.NewArray([]float32{1, 2, 3, nan, 5, 6, 7, 8}, 4, 2), goodLabels)),
			"the loss is NaN")
		if after := snapshot(t, eng, c.state); !slices.Equal(after, before) {
			t.Errorf("%v became %v", before, after)
		}
		enginetest.Call(t, c.step, features, goodLabels)
		if after := snapshot(t, eng, c.state); slices.Equal(after, before) || math.IsNaN(slices.Max(after)) {
			t.Errorf("the next good step made %v from %v", after, before)
		}
	})
}

func TestUnreadErrorHoldsBackTheRunsBehindIt(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		c, total := newClassifier(t, eng), param(0, 0)
		other := eng.Compile(accumulateInto(total))
		before := snapshot(t, eng, c.state)
		_, err := c.step.Run(t.Context(), features, badLabels)
		var behind []*kiln.Array
		for err == nil && len(behind) < 100 {
			var out []*kiln.Array
			if len(behind)%2 == 0 {
				out, err = other.Run(t.Context(), vector(1, 1))
			} else {
				out, err = c.step.Run(t.Context(), features, goodLabels)
			}
			behind = append(behind, out...)
		}
		if bad := dataError(t, err); bad.Held != 1+len(behind) {
			t.Errorf("%d runs were queued behind: %v", len(behind), bad)
		}
		for _, result := range behind {
			fails(t, result.Wait(t.Context()), "row 2")
		}
		if after := snapshot(t, eng, c.state); !slices.Equal(after, before) {
			t.Errorf("%v became %v", before, after)
		}
		holds(t, enginetest.Call(t, other, vector(1, 1))[0], 1, 1)
	})
}

func TestUnreadErrorIsReturnedOnce(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		c := newClassifier(t, eng)
		for _, next := range []func() error{
			func() error { return eng.Save(io.Discard, c.state) },
			func() error { return eng.Wait(t.Context()) },
			func() error { _, err := eng.Get(param(1)); return err },
			eng.Close,
		} {
			_, err := c.step.Run(t.Context(), features, badLabels)
			if err == nil { // a GPU has only queued it
				err = next()
			}
			fails(t, dataError(t, err), "row 2")
			must(t, next())
		}
	})
}

func TestRequestGetsItsOwnError(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		lookup := eng.Compile(unary(nn.NewEmbedding(5, 2).Forward))
		_, err := lookup.Run(t.Context(), kiln.NewArray([]int{0, 1, 2, 3, -4, 5}, 2, 3))
		bad := dataError(t, err)
		fails(t, bad, "index -4 in row 1, at [1 1], is outside 0 to 4")
		if !slices.Equal(bad.Index, []int{1, 1}) || bad.Held != 0 {
			t.Errorf("the index is %v, and %d runs were held", bad.Index, bad.Held)
		}
		must(t, eng.Wait(t.Context()))
		fails(t, attempt(lookup, kiln.NewArray([]int{0, 1, 1 << 32, 3, 4, 0}, 2, 3)), "row 0")
		must(t, attempt(lookup, kiln.NewArray([]int{0, 1, 2, 3, 4, 0}, 2, 3)))
	})
}
