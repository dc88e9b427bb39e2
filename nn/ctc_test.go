package nn_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// everyAlignment finds a CTC loss and its gradient by trying each class at each frame of scores [T, C]. The blank is 0.
func everyAlignment(scores []float64, classes int, labels []int32) (loss float64, gradient []float64) {
	frames, total := len(scores)/classes, 0.0
	gradient = make([]float64, len(scores))
	for code := range int(math.Pow(float64(classes), float64(frames))) {
		path, p := make([]int32, frames), 1.0
		for i := range path {
			path[i], code = int32(code%classes), code/classes
			p *= math.Exp(scores[i*classes+int(path[i])])
		}
		if slices.Equal(slices.DeleteFunc(slices.Compact(slices.Clone(path)),
			func(class int32) bool { return class == 0 }), labels) {
			total += p
			for i, class := range path {
				gradient[i*classes+int(class)] -= p
			}
		}
	}
	for i := 0; total > 0 && i < len(gradient); i++ {
		gradient[i] /= total
	}
	return -math.Log(total), gradient
}

func TestCTCAgainstEveryAlignment(t *testing.T) {
	const frames, classes = 5, 3
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		p := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
			loss := nn.CTC(in[0], in[1], in[2], in[3], nn.ReduceSum())
			return tensors{loss, kiln.Grad(loss, in[0])[0]}
		})
		for seed, c := range []struct {
			length int
			labels []int32
		}{
			{5, []int32{1, 2}}, {5, []int32{2, 2, 2}}, {4, []int32{2, 2, 2}}, {3, []int32{1, 2, 1}}, {2, nil},
			{0, nil}, {0, []int32{1}},
		} {
			scores := enginetest.Floats(t, enginetest.Random(seed, frames, classes))
			scores[2] = math.Inf(-1)
			for i := c.length * classes; i < len(scores); i++ {
				scores[i] = math.NaN()
			}
			padded := slices.Concat(c.labels, []int32{-1, 99, 0})[:3]
			out := enginetest.Call(t, p, kiln.NewArray(scores, frames, 1, classes).Cast(kiln.Float32),
				kiln.NewArray(padded, 1, 3),
				kiln.NewArray([]int{c.length}), kiln.NewArray([]int{len(c.labels)}))
			loss, gradient := everyAlignment(scores[:c.length*classes], classes, c.labels)
			hasElements(t, "the loss", out[0], loss)
			hasElements(t, "its gradient", out[1], append(gradient, make([]float64, len(scores)-len(gradient))...)...)
		}
	})
}

func TestCTCWithNoRoomForLabels(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		agree(t, evaluate(t, eng, func(in ...kiln.Tensor) tensors {
			g := in[0].Graph()
			loss := nn.CTC(in[0], g.Full(kiln.Int32, 0, 2, 0), g.Full(kiln.Int32, 4, 2),
				g.Full(kiln.Int32, 0, 2), nn.Blank(1))
			return append(andGradients(tensors{loss}, in[0]),
				andGradients(tensors{in[0].At(2, 1).Sum().Div(-2)}, in[0])...)
		}, enginetest.Random(1, 4, 2, 3)))
	})
}

func TestCTCNamesTheRowOfBadData(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for want, c := range map[string]struct{ label, frames, labels int }{
			"outside 0 to 2": {3, 4, 1}, "a label is the blank": {0, 4, 1}, "outside 0 to 4": {1, 5, 1},
			"outside 0 to 1": {1, 4, -1},
		} {
			err := runError(eng, func(in ...kiln.Tensor) kiln.Tensor { return nn.CTC(in[0], in[1], in[2], in[3]) },
				enginetest.Random(1, 4, 2, 3), kiln.NewArray([]int{1, c.label}, 2, 1),
				kiln.NewArray([]int{4, c.frames}), kiln.NewArray([]int{1, c.labels}))
			if bad, ok := errors.AsType[*kiln.DataError](err); !ok || bad.Index[0] != 1 ||
				!strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want a DataError in row 1 with %q", err, want)
			}
		}
	})
}
