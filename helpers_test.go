package kiln_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

type tensors = []kiln.Tensor

func arrays(a ...*kiln.Array) []*kiln.Array { return a }

func vector(x ...float32) *kiln.Array { return kiln.NewArray(x) }

func labels(x ...int32) *kiln.Array { return kiln.NewArray(x) }

func param(x ...float32) *kiln.Var {
	return kiln.NewParam(kiln.Float32, kiln.Values(vector(x...)), len(x))
}

// unary is the step that applies f to its one input.
func unary(f func(x kiln.Tensor) kiln.Tensor) kiln.Step {
	return func(_ *kiln.Graph, in ...kiln.Tensor) tensors { return tensors{f(in[0])} }
}

var double = unary(func(x kiln.Tensor) kiln.Tensor { return x.Mul(2) })

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func get(t *testing.T, eng *kiln.Engine, v *kiln.Var) *kiln.Array {
	t.Helper()
	a, err := eng.Get(v)
	must(t, err)
	return a
}

func upload(t *testing.T, eng *kiln.Engine, a *kiln.Array) *kiln.Array {
	t.Helper()
	a, err := eng.Upload(a)
	must(t, err)
	return a
}

// holds fails unless an array has these elements, whatever its shape.
func holds(t *testing.T, a *kiln.Array, want ...float64) {
	t.Helper()
	enginetest.Near(t, "the array", kiln.NewArray(enginetest.Floats(t, a)), kiln.NewArray(want), enginetest.TolF32)
}

// fails fails unless there is an error with all of these parts.
func fails(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	contains(t, err.Error(), parts...)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in: %s", part, text)
		}
	}
}

// attempt runs a program and waits for its results, of which there must be one or more. It returns the first error.
func attempt(p *kiln.Program, in ...*kiln.Array) error {
	out, err := p.Run(context.Background(), in...)
	if err != nil {
		return err
	}
	return out[0].Wait(context.Background())
}

func dataError(t *testing.T, err error) *kiln.DataError {
	t.Helper()
	bad, ok := errors.AsType[*kiln.DataError](err)
	if !ok {
		t.Fatalf("got %v, want a DataError", err)
	}
	return bad
}

// nextLine names the line after the call, as errors do.
func nextLine() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", filepath.Base(file), line+1)
}

func names(vars *kiln.VarSet) string {
	var all []string
	for name := range vars.All() {
		all = append(all, name)
	}
	return strings.Join(all, " ")
}

// snapshot returns the elements of all the variables, one after another.
func snapshot(t *testing.T, eng *kiln.Engine, vars *kiln.VarSet) []float64 {
	t.Helper()
	var all []float64
	for _, v := range vars.All() {
		all = append(all, enginetest.Floats(t, get(t, eng, v))...)
	}
	return all
}
