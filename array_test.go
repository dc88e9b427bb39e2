package kiln_test

import (
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

func TestHostArrays(t *testing.T) {
	for want, a := range map[string]*kiln.Array{
		"bool[2]{true false}": kiln.NewArray([]bool{true, false}),
		"u8[1 2]{1 255}":      kiln.NewArray([]uint8{1, 255}, 1, 2),
		"i64[]{-3}":           kiln.Scalar(-3),
		"f64[0]{}":            kiln.NewArray([]float64(nil)),
		"bf16[2]{1.5 256}":    vector(1.5, 257).Cast(kiln.BFloat16),
		"i32[17]{0 0 0 0 0 0 0 0 ... 0 0 0 0 0 0 0 9}": kiln.NewArray(append(make([]int32, 16), 9)),
	} {
		if got := a.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if got, err := kiln.Data[int](vector(1.9, -1.9)); err != nil || !slices.Equal(got, []int{1, -1}) {
		t.Errorf("got %v, %v", got, err)
	}
	_, err := vector(1, 2).Float()
	fails(t, err, "2 elements")
}

func TestBadArraysAreErrorsWhereTheyAreUsed(t *testing.T) {
	eng := enginetest.Open(t, "cpu")
	line := nextLine()
	short := kiln.NewArray([]float32{1, 2, 3}, 2, 2)
	for want, a := range map[string]*kiln.Array{
		line:                     short,
		"-2":                     kiln.NewArray([]float32{1, 2}, -2, -1),
		"is nil":                 nil,
		"make one with NewArray": {},
		"not an element type":    vector(1).Cast(99),
	} {
		fails(t, attempt(eng.Compile(double), a), "input 0", want)
		fails(t, eng.Compile(double).RunInto(t.Context(), arrays(a), vector(1)), "result 0", want)
		_, err := eng.Upload(a)
		fails(t, err, want)
		_, err = a.Cast(kiln.Int32).Float()
		fails(t, err, want)
		contains(t, a.String(), want)
	}
}

func TestInputsMayBeReusedAtOnceAndResultsLast(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		p := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) tensors { return tensors{in[0].Mul(2), in[0], in[0]} })
		data := make([]float32, 2)
		var results [][]*kiln.Array
		for i := range 40 { // far more than can be queued
			data[0], data[1] = float32(i), 1
			out, err := p.Run(t.Context(), kiln.NewArray(data))
			must(t, err)
			clear(data)
			results = append(results, out)
		}
		for i, out := range slices.Backward(results) {
			holds(t, out[0], 2*float64(i), 2)
			holds(t, out[1], float64(i), 1)
			holds(t, out[2], float64(i), 1)
		}
	})
}

func TestEmptyBatch(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		out := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
			return tensors{in[0].Mul(2), in[0].Add(in[1]).Sum()}
		}, arrays(vector(), upload(t, eng, vector())), kiln.OnDevice())
		holds(t, out[0])
		holds(t, out[1], 0)
	})
}

func TestDeviceArraysFeedOtherRuns(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		p := eng.Compile(double, kiln.OnDevice())
		x := upload(t, eng, vector(1, 2))
		var settled int64
		for i := range 10 {
			out, err := p.Run(t.Context(), x)
			must(t, err)
			must(t, x.Free())
			x = out[0]
			if i == 5 {
				settled, _ = eng.Memory()
			}
		}
		holds(t, x, 1024, 2048)
		if inUse, _ := eng.Memory(); inUse > settled {
			t.Errorf("%d bytes in use grew to %d", settled, inUse)
		}
		holds(t, enginetest.Run(t, enginetest.Open(t, "cpu"), double, arrays(x))[0], 2048, 4096)
	})
}

func TestRunInto(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		p, data := eng.Compile(double), make([]float32, 3)
		x, onDevice := vector(1, 2), upload(t, eng, vector(0, 0))
		must(t, p.RunInto(t.Context(), arrays(onDevice), x))
		must(t, p.RunInto(t.Context(), arrays(kiln.NewArray(data[:2])), onDevice))
		if !slices.Equal(data, []float32{4, 8, 0}) {
			t.Errorf("the slice holds %v", data)
		}
		fails(t, p.RunInto(t.Context(), nil, x), "1 results", "0 arrays")
		fails(t, p.RunInto(t.Context(), arrays(labels(0, 0)), x), "f32[2]", "i32[2]")
		fails(t, p.RunInto(t.Context(), arrays(onDevice), onDevice), "also an input")
		fails(t, p.RunInto(t.Context(), arrays(kiln.NewArray(data[:2])), kiln.NewArray(data[1:])), "also an input")
		fails(t, p.RunInto(t.Context(), arrays(upload(t, enginetest.Open(t, "cpu"), x)), x), "another engine")
	})
}

func TestUseAfterFreeOrClose(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		p, freed, kept := eng.Compile(double), upload(t, eng, vector(1, 2)), upload(t, eng, vector(1, 2))
		must(t, freed.Free())
		fails(t, freed.Free(), "freed")
		fails(t, attempt(p, freed), "freed")
		fails(t, p.RunInto(t.Context(), arrays(freed), kept), "freed")
		_, err := kiln.Data[float32](freed)
		fails(t, err, "freed")

		closed := eng.Compile(double)
		early, err := closed.Run(t.Context(), kept)
		must(t, err)
		closed.Close()
		closed.Close()
		fails(t, attempt(closed, kept), "program is closed")

		late, err := p.Run(t.Context(), kept)
		must(t, err)
		must(t, eng.Close())
		holds(t, early[0], 2, 4)
		holds(t, late[0], 2, 4)
		fails(t, attempt(p, vector(1, 2)), "engine is closed")
		fails(t, attempt(p, vector(1)), "engine is closed")
		fails(t, eng.Set(param(1), vector(1)), "engine is closed")
		_, err = kiln.Data[float32](kept)
		fails(t, err, "engine is closed")
		must(t, kept.Free())
		p.Close()
		if inUse, _ := eng.Memory(); inUse != 0 {
			t.Errorf("a closed engine holds %d bytes", inUse)
		}
	})
}

func TestWrap(t *testing.T) {
	eng := enginetest.Open(t, "cuda")
	s, p := eng.GPU().Stream(), eng.Compile(double)
	wrapped := func() (*cuda.Buffer[float32], *kiln.Array) {
		buffer, err := cuda.Alloc[float32](s, 2)
		must(t, err)
		a, err := eng.Wrap(buffer, kiln.Float32, 2)
		must(t, err)
		return buffer, a
	}
	in, x := wrapped()
	out, y := wrapped()
	got := make([]float32, 2)
	for i := float32(0); i < 5; i++ {
		must(t, in.Write(t.Context(), s, []float32{i, 1}))
		must(t, p.RunInto(t.Context(), arrays(y), x))
		must(t, out.Read(t.Context(), s, got))
		if !slices.Equal(got, []float32{2 * i, 2}) {
			t.Fatalf("run %v gave %v", i, got)
		}
	}

	alias, err := eng.Wrap(in, kiln.Float32, 2)
	must(t, err)
	fails(t, p.RunInto(t.Context(), arrays(alias), x), "also an input")
	_, err = eng.Wrap(in, kiln.Float32, 3)
	fails(t, err, "8 bytes", "f32[3]")
	odd, err := in.Slice(1, 2)
	must(t, err)
	_, err = eng.Wrap(odd, kiln.Float32, 1)
	fails(t, err, "16")
	_, err = eng.Wrap(nil, kiln.Float32, 1)
	fails(t, err, "Wrap")
	_, err = enginetest.Open(t, "cpu").Wrap(in, kiln.Float32, 2)
	fails(t, err, "not on a GPU")

	must(t, y.Free())
	must(t, out.Free()) // it was still the caller's
	must(t, in.Free())
	fails(t, attempt(p, x), "freed")
	holds(t, enginetest.Call(t, p, vector(1, 2))[0], 2, 4)
}
