package kiln_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

func TestEagerShowsValues(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		v := param(1, 2)
		var printed []string
		p := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
			sum := accumulateInto(v)(g, in...)[0]
			printed = append(printed, fmt.Sprint(sum))
			if enginetest.Floats(t, sum.Value())[0] > 2 {
				return tensors{sum.Mul(2)}
			}
			return tensors{sum}
		}, kiln.Eager())
		holds(t, enginetest.Call(t, p, vector(1, 1))[0], 2, 3)
		holds(t, enginetest.Call(t, p, upload(t, eng, vector(1, 1)))[0], 6, 8)
		if want := []string{"f32[2]{2 3}", "f32[2]{3 4}"}; !slices.Equal(printed, want) {
			t.Errorf("printed %q, want %q", printed, want)
		}
		fails(t, p.Prepare(t.Context(), vector(1, 1)), "eager")
	})
}

func TestEagerShowsTheRandomNumbersThatTheRunUses(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		var seen *kiln.Array
		out := enginetest.Run(t, eng, func(g *kiln.Graph, _ ...kiln.Tensor) tensors {
			noise := g.Uniform(4)
			seen = noise.Value()
			return tensors{noise}
		}, nil, kiln.Eager())
		enginetest.Near(t, "the result", out[0], seen, 0)
	})
}

func TestCheckedNamesTheFirstNaN(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		model := base{param(1, 1)}
		vars := kiln.Vars(model)
		var line string
		p := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
			line = nextLine()
			y := in[0].Mul(model.Gain).Sqrt()
			g.Assign(model.Gain, y.Add(1))
			return tensors{y}
		}, kiln.Checked())
		fails(t, dataError(t, attempt(p, vector(1, -1))), line, "Sqrt", "made a NaN in row 1")
		fails(t, attempt(p, vector(float32(math.NaN()), 1)), "input 0 has a NaN in row 0")
		holds(t, enginetest.Call(t, p, vector(4, 9))[0], 2, 3)
		must(t, eng.Load(saved(t, eng, base{param(1, float32(math.NaN()))}), vars))
		fails(t, attempt(p, vector(1, 1)), "gain has a NaN")
	})
}

func kept(t *testing.T, p *kiln.Program, name string) *kiln.Array {
	t.Helper()
	a, err := p.Kept(name)
	must(t, err)
	return a
}

func TestKeep(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		w := param(3)
		p := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
			hidden := in[0].Mul(w)
			hidden.Keep("hidden")
			hidden.KeepGrad("dhidden")
			g.Read(w).KeepGrad("dw")
			kiln.Grad(in[0].Sum(), in[0]) // depends on neither, so they wait for the next one
			return kiln.Grad(hidden.Square().Sum(), in[0])
		})
		must(t, p.Prepare(t.Context(), vector(0, 0)))
		_, err := p.Kept("hidden")
		fails(t, err, "has not run")

		enginetest.Call(t, p, vector(1, 2))
		must(t, p.Prepare(t.Context(), vector(0)))
		holds(t, kept(t, p, "hidden"), 3, 6)
		holds(t, kept(t, p, "dhidden"), 6, 12)
		holds(t, kept(t, p, "dw"), 30)
		enginetest.Call(t, p, vector(5))
		holds(t, kept(t, p, "hidden"), 15)
		_, err = p.Kept("other")
		fails(t, err, `"other"`)
	})
}

func TestKeepMisuse(t *testing.T) {
	eng := enginetest.Open(t, "cpu")
	for want, mark := range map[string]func(x kiln.Tensor){
		"two tensors are kept": func(x kiln.Tensor) { x.Keep("x"); x.Neg().Keep("x") },
		"never taken":          func(x kiln.Tensor) { x.KeepGrad("x") },
	} {
		fails(t, attempt(eng.Compile(unary(func(x kiln.Tensor) kiln.Tensor { mark(x); return x })), vector(1)), want,
			`"x"`)
	}
}

func TestDump(t *testing.T) {
	step := unary(func(x kiln.Tensor) kiln.Tensor { return x.Tanh().Mul(2) })
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		var text strings.Builder
		enginetest.Run(t, eng, step, arrays(vector(1, 2)), kiln.Dump(&text))
		contains(t, strings.ToLower(text.String()), "simplify", "tanh", "f32[2]")

		dir := filepath.Join(t.TempDir(), "not", "made")
		t.Setenv("KILN_DUMP", dir)
		enginetest.Run(t, eng, step, arrays(vector(1, 2)))
		files, err := filepath.Glob(filepath.Join(dir, "*"))
		if err != nil || len(files) != 1 {
			t.Fatalf("the folder has %v: %v", files, err)
		}
		if file, err := os.ReadFile(files[0]); err != nil || string(file) != text.String() {
			t.Errorf("error %v; the file has\n%s\nand the option gave\n%s", err, file, &text)
		}
		t.Setenv("KILN_DUMP", filepath.Join(files[0], "inside a file"))
		fails(t, attempt(eng.Compile(step), vector(1, 2)), "KILN_DUMP")
	})
}

func TestProfile(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		line := nextLine()
		p := eng.Compile(unary(func(x kiln.Tensor) kiln.Tensor { return x.Tanh() }))
		run := func(times int) {
			for range times {
				holds(t, enginetest.Call(t, p, vector(0, 20))[0], 0, 1)
			}
		}
		run(4)
		profile, err := eng.StartProfile()
		must(t, err)
		_, err = eng.StartProfile()
		fails(t, err, "already")
		run(3)
		profile.Stop()
		profile.Stop()
		run(2)

		var table, trace bytes.Buffer
		must(t, profile.WriteTable(&table))
		if !regexp.MustCompile(` 3 .*Tanh.* ` + line).Match(table.Bytes()) {
			t.Errorf("no three calls of Tanh at %s in\n%s", line, &table)
		}
		must(t, profile.WriteTrace(&trace))
		if !json.Valid(trace.Bytes()) || !strings.Contains(trace.String(), "Tanh") {
			t.Errorf("the trace is %s", &trace)
		}
	})
}
