package nn_test

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

func quantizedRows(t *testing.T, eng *kiln.Engine, w *nn.QuantizedWeight) *kiln.Array {
	t.Helper()
	return et.Run(t, eng, func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{w.Take(g.Arange(kiln.Int32, w.Shape()[0]))}
	}, nil)[0]
}

func TestQuantizedWeightIsFilledSavedAndCloned(t *testing.T) {
	t.Parallel()
	const rows, columns = 300, 4000 // more than is quantized at once
	type model struct{ Weight *nn.QuantizedWeight }
	values := et.Random(1, rows, columns).Cast(kiln.BFloat16)
	for bits, step := range map[int]float64{8: 1.0 / 127, 4: 1.0 / 7} {
		eng, m := et.Open(t, "cpu"), model{nn.NewQuantizedWeight(rows, columns, bits)}
		err := m.Weight.Fill(eng, func(yield func(*kiln.Array, error) bool) {
			for piece := range slices.Chunk(et.Floats(t, values), 7*columns) {
				yield(kiln.NewArray(piece, len(piece)/columns, columns), nil)
			}
		})
		if err != nil {
			t.Fatal(err)
		}
		want := quantizedRows(t, eng, m.Weight)
		et.Near(t, "the rounded weight", want, values, step*slices.Max(et.Floats(t, values)))

		var names []string
		for name := range kiln.Vars(m).All() {
			names = append(names, name)
		}
		if !slices.Equal(names, []string{"weight.codes_v1", "weight.scales_v1"}) || kiln.Vars(m).Params().Len() > 0 {
			t.Errorf("the variables are %v, of which %d are trained", names, kiln.Vars(m).Params().Len())
		}
		var file bytes.Buffer
		loaded, whole := model{nn.NewQuantizedWeight(rows, columns, bits)}, nn.NewQuantizedWeight(rows, columns, bits)
		clone, err := kiln.Clone(m)
		err = errors.Join(err, eng.Save(&file, kiln.Vars(m)), eng.Load(&file, kiln.Vars(loaded)),
			whole.Set(eng, values))
		if err != nil {
			t.Fatal(err)
		}
		for _, w := range []*nn.QuantizedWeight{loaded.Weight, clone.Weight, whole} {
			et.Near(t, "a copy", quantizedRows(t, eng, w), want, 0)
		}
	}
}

func TestQuantizedWeightStaysSmall(t *testing.T) {
	t.Parallel()
	const side = 1024
	eng, w := et.Open(t, "cpu"), nn.NewQuantizedWeight(side, side, 4)
	err := w.Set(eng, et.Random(1, side, side))
	if err != nil {
		t.Fatal(err)
	}
	et.Run(t, eng, func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
		x := w.Take(g.Arange(kiln.Int32, 2))
		return kiln.Grad(nn.Affine(x, w, nil).Square().Sum(), x)
	}, nil)
	if _, peak := eng.Memory(); peak > side*side*5/8 {
		t.Errorf("%d weights of 4 bits took %d bytes", side*side, peak)
	}
}

func TestQuantizedWeightRefuses(t *testing.T) {
	t.Parallel()
	eng, w := et.Open(t, "cpu"), nn.NewQuantizedWeight(2, 3, 8)
	good := kiln.NewArray([]float32{127, 2, 3, 4, 5, -127}, 2, 3)
	run := func(f func(x kiln.Tensor) kiln.Tensor, x *kiln.Array) error {
		out, err := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{f(in[0])}
		}).Run(t.Context(), x)
		if err == nil {
			err = out[0].Wait(t.Context())
		}
		return err
	}
	affine := func(w *nn.QuantizedWeight) func(x kiln.Tensor) kiln.Tensor {
		return func(x kiln.Tensor) kiln.Tensor { return nn.Affine(x, w, nil) }
	}
	err := w.Set(eng, good)
	if err != nil {
		t.Fatal(err)
	}
	for want, err := range map[string]error{
		"8 or 4 bits, not 5":      nn.NewQuantizedWeight(2, 3, 5).Set(eng, good),
		"32 or 64 elements":       run(affine(nn.NewQuantizedWeight(2, 3, 4, nn.GroupSize(0))), good),
		"-1 rows":                 nn.NewQuantizedWeight(-1, 3, 8).Set(eng, good),
		"nil or empty":            run(affine(nil), good),
		"NewQuantizedWeight":      new(nn.QuantizedWeight).Set(eng, good),
		"last axes must agree":    run(affine(w), et.Random(1, 2, 4)),
		"not an integer type":     run(w.Take, good),
		"outside":                 run(w.Take, kiln.NewArray([]int32{2}, 1)),
		"cannot take f32[3 3]":    w.Set(eng, et.Random(1, 3, 3)),
		"cannot take i32[2 3]":    w.Set(eng, good.Cast(kiln.Int32)),
		"2 rows, but was given 1": w.Set(eng, et.Random(1, 1, 3)),
		"row 1 holds NaN":         w.Set(eng, kiln.NewArray([]float64{1, 2, 3, 4, math.NaN(), 6}, 2, 3)),
		"array is nil":            w.Set(eng, nil),
		"cut short": w.Fill(eng, func(yield func(*kiln.Array, error) bool) {
			_ = yield(et.Random(1, 2, 3), nil) && yield(nil, errors.New("cut short"))
		}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	et.Near(t, "the weight after the errors", quantizedRows(t, eng, w), good, 0)
}
