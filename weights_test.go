package kiln_test

import (
	"bytes"
	_ "embed"
	"errors"
	"io"
	"slices"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

type named = map[string]*kiln.Var

func saved(t *testing.T, eng *kiln.Engine, model any) *bytes.Reader {
	t.Helper()
	var file bytes.Buffer
	must(t, eng.Save(&file, kiln.Vars(model)))
	return bytes.NewReader(file.Bytes())
}

// version1 is what Save wrote of everyType(kiln.Values(vector(1, 0, 3, 4, 5, 6))). It must load for good.
//
//go:embed testdata/version1.safetensors
var version1 []byte

func everyType(init kiln.Init) named {
	model := named{
		"scalar": kiln.NewParam(kiln.Float32, kiln.Init{}), "empty": kiln.NewParam(kiln.Float32, kiln.Init{}, 0, 3),
	}
	for d := kiln.Bool; d <= kiln.Float64; d++ {
		model["matrix."+d.String()] = kiln.NewBuffer(d, init, 2, 3)
	}
	return model
}

func TestEveryTypeIsSavedAndLoaded(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for _, file := range []io.Reader{
			bytes.NewReader(version1), saved(t, eng, everyType(kiln.Values(vector(1, 0, 3, 4, 5, 6)))),
		} {
			model := everyType(kiln.Init{})
			must(t, eng.Load(file, kiln.Vars(model)))
			holds(t, get(t, eng, model["matrix.bool"]), 1, 0, 1, 1, 1, 1)
			for d := kiln.Uint8; d <= kiln.Float64; d++ {
				holds(t, get(t, eng, model["matrix."+d.String()]), 1, 0, 3, 4, 5, 6)
			}
		}
	})
}

func TestLoadRefusesBadFiles(t *testing.T) {
	eng, vars := enginetest.Open(t, "cpu"), kiln.Vars(everyType(kiln.Init{}))
	newer := bytes.Replace(version1, []byte(`"kiln.version":"1"`), []byte(`"kiln.version":"2"`), 1)
	fails(t, eng.Load(bytes.NewReader(newer), vars), `version "2"`, "upgrade")
	for length := range version1 {
		if eng.Load(bytes.NewReader(version1[:length]), vars) == nil {
			t.Fatalf("the first %d bytes of %d loaded", length, len(version1))
		}
	}
	if got := snapshot(t, eng, vars); slices.Max(got) != 0 {
		t.Errorf("the variables changed: %v", got)
	}
}

func TestSaveReturnsTheWritersError(t *testing.T) {
	r, w := io.Pipe()
	must(t, r.Close())
	if err := enginetest.Open(t, "cpu").Save(w, kiln.Vars(base{param(1)})); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestLoadListsEveryMismatch(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		file := named{"fits": param(7), "long": param(1, 2), "float": param(1), "x": param(1), "y": param(1)}
		model := named{
			"fits": param(0), "long": param(0), "float": kiln.NewBuffer(kiln.Int32, kiln.Init{}, 1),
			"a": param(3), "b": param(3),
		}
		load := func(opts ...kiln.LoadOption) error { return eng.Load(saved(t, eng, file), kiln.Vars(model), opts...) }
		fails(t, load(), "missing: a, b", "extra: x, y", "long is f32[2] in the file but f32[1] in the model",
			"; of a type that cannot be converted: float is f32[1]")
		fails(t, load(kiln.AllowMissing(), kiln.AllowExtra()), "misshapen")
		delete(model, "long")
		delete(model, "float")
		fails(t, load(kiln.AllowMissing()), "extra")
		fails(t, load(kiln.AllowExtra()), "missing")
		holds(t, get(t, eng, model["fits"]), 0)

		must(t, load(kiln.AllowMissing(), kiln.AllowExtra()))
		holds(t, get(t, eng, model["fits"]), 7)
		holds(t, get(t, eng, model["a"]), 3)
	})
}

func TestLoadConvertsWidths(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		of := func(d kiln.DType, x float64) *kiln.Var { return kiln.NewBuffer(d, kiln.Constant(x), 1) }
		file := named{"a": of(kiln.BFloat16, 1.5), "b": of(kiln.Float64, 257), "c": of(kiln.Int64, -9)}
		model := named{"a": of(kiln.Float32, 0), "b": of(kiln.BFloat16, 0), "c": of(kiln.Int32, 0)}
		must(t, eng.Load(saved(t, eng, file), kiln.Vars(model)))
		holds(t, kiln.NewArray(snapshot(t, eng, kiln.Vars(model))), 1.5, 256, -9)
	})
}

func TestTiedWeightLoadsByAnyOfItsNames(t *testing.T) {
	eng := enginetest.Open(t, "cpu")
	for _, file := range []named{{"embed": param(7)}, {"head": param(7)}, {"embed": param(7), "head": param(7)}} {
		w := param(0)
		must(t, eng.Load(saved(t, eng, file), kiln.Vars(named{"embed": w, "head": w})))
		holds(t, get(t, eng, w), 7)
	}
}

func TestLoadIsAtomicAgainstRequests(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		model := named{"a": param(0, 0), "b": param(0, 0)}
		gap := eng.Compile(unary(func(x kiln.Tensor) kiln.Tensor { return x.Add(model["a"]).Sub(model["b"]) }))
		loaded := make(chan struct{})
		var requests sync.WaitGroup
		defer requests.Wait()
		defer close(loaded)
		enginetest.Call(t, gap, vector(0, 0))
		for range 3 {
			requests.Go(func() {
				for {
					if got, err := serve(t.Context(), gap, []float32{0, 0}); err != nil || got[0] != 0 {
						t.Errorf("a request saw weights that differ by %v, and the error %v", got, err)
						return
					}
					select {
					case <-loaded:
						return
					default:
					}
				}
			})
		}
		for i := float32(0); i < 50; i++ {
			must(t, eng.Load(saved(t, eng, named{"a": param(i, i), "b": param(i, i)}), kiln.Vars(model)))
		}
	})
}

func TestRandomStateContinuesARun(t *testing.T) {
	noise := func(g *kiln.Graph, _ ...kiln.Tensor) tensors { return tensors{g.Uniform(4)} }
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		enginetest.Run(t, eng, noise, nil)
		other := enginetest.Open(t, "cpu", kiln.Seed(99))
		must(t, other.Load(saved(t, eng, eng.RandomState()), other.RandomState()))
		enginetest.Near(t, "the next draw", enginetest.Run(t, other, noise, nil)[0],
			enginetest.Run(t, eng, noise, nil)[0], 0)
	})
}

// A bf16 program reads a narrow copy of each weight, which must follow every kind of change.
func TestBF16ProgramsSeeChangedWeights(t *testing.T) {
	const width = 16
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		filled := func(x float64, shape ...int) *kiln.Var {
			return kiln.NewParam(kiln.Float32, kiln.Constant(x), shape...)
		}
		model := &nn.Linear{Weight: filled(1, width, width)}
		ones, bf16 := get(t, eng, filled(1, width, width)), kiln.WithPrecision(kiln.BF16)
		infer := eng.Compile(unary(func(x kiln.Tensor) kiln.Tensor { return model.Forward(x).Mean().Div(width) }), bf16)
		sees := func(want float64) {
			t.Helper()
			holds(t, enginetest.Call(t, infer, ones)[0], want)
		}
		opt := optim.NewSGD(kiln.Vars(model), 1.0/width)
		addOne := unary(func(x kiln.Tensor) kiln.Tensor {
			loss := model.Forward(x).Sum().Neg()
			x.Graph().Check(x.Greater(0), "not positive")
			opt.Minimize(loss)
			return loss
		})
		wide, narrow := eng.Compile(addOne), eng.Compile(addOne, bf16)
		sees(1)
		must(t, eng.Set(model.Weight, get(t, eng, filled(2, width, width))))
		sees(2)
		must(t, eng.Load(saved(t, eng, named{"weight": filled(3, width, width)}), kiln.Vars(model)))
		sees(3)
		must(t, eng.Copy(kiln.Vars(model), eng, kiln.Vars(filled(4, width, width))))
		sees(4)
		enginetest.Call(t, wide, ones)
		sees(5)
		enginetest.Call(t, narrow, ones)
		sees(6)
		enginetest.Call(t, wide, ones)
		holds(t, enginetest.Call(t, narrow, ones)[0], -7*width*width*width)
		sees(8)
		_ = dataError(t, attempt(narrow, get(t, eng, filled(-1, width, width))))
		sees(8)
	})
}

// A CPU engine reads an initial array where it is, and must copy it before any change.
func TestInitialValuesAreNeverWritten(t *testing.T) {
	eng, values := enginetest.Open(t, "cpu"), []float32{1, 2}
	stepped := kiln.NewBuffer(kiln.Float32, kiln.Values(kiln.NewArray(values)), 2)
	set := kiln.NewBuffer(kiln.Float32, kiln.Values(kiln.NewArray(values)), 2)
	read := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{in[0].Add(stepped).Mul(set)}
	})
	zero := kiln.Scalar[float32](0)
	enginetest.Near(t, "at first", enginetest.Call(t, read, zero)[0], kiln.NewArray([]float32{1, 4}), 0)
	enginetest.Run(t, eng, func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
		g.Assign(stepped, g.Read(stepped).Add(1))
		return nil
	}, nil)
	if err := eng.Set(set, kiln.NewArray([]float32{10, 10})); err != nil {
		t.Fatal(err)
	}
	enginetest.Near(t, "after", enginetest.Call(t, read, zero)[0], kiln.NewArray([]float32{20, 30}), 0)
	enginetest.Near(t, "the array", kiln.NewArray(values), kiln.NewArray([]float32{1, 2}), 0)
}
