package train_test

import (
	"context"
	"errors"
	"iter"
	"maps"
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/train"
)

// recorded notes how it is opened.
type recorded struct {
	data.Source
	epochs []data.Epoch
}

func (r *recorded) Open(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	r.epochs = append(r.epochs, e)
	return r.Source.Open(ctx, e)
}

func mean(_ *train.Meter, in ...kiln.Tensor) kiln.Tensor { return in[0].Mean() }

func TestAShortBatchWeighsLess(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		totals, err := train.Evaluate(t.Context(), eng, func(m *train.Meter, in ...kiln.Tensor) kiln.Tensor {
			m.Add("large", in[0].Greater(3))
			m.Add("square", in[0].Square())
			return in[0].Mean()
		}, batches(3, 1, 2, 3, 4, 10))
		if err != nil || totals.Examples() != 5 || !math.IsNaN(totals.Mean("absent")) {
			t.Fatalf("got %+v, %v", totals, err)
		}
		wantNear(t, "means", maps.Collect(totals.All()), map[string]float64{"loss": 4, "large": 0.4, "square": 26})
	})
}

func TestOwnCountAndLoss(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		totals, err := train.Evaluate(t.Context(), eng, func(m *train.Meter, in ...kiln.Tensor) kiln.Tensor {
			m.Count(in[0].NotEqual(0))
			m.Add("loss", in[0])
			return in[0].Sum()
		}, batches(2, 1, 0, 0, 5))
		if err != nil || totals.Examples() != 2 || totals.Loss() != 3 {
			t.Errorf("got %+v, %v", totals, err)
		}
	})
}

func TestTotalsKeepWhatFloat32WouldLose(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		totals, err := train.Evaluate(t.Context(), eng, mean, batches(1, 1<<25, 1, 1, 1))
		if want := (1<<25 + 3) / 4.0; err != nil || totals.Loss() != want {
			t.Errorf("got %v, %v; want %v", totals.Loss(), err, want)
		}
	})
}

func TestANaNStopsAPassBeforeItsEnd(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		var seen []int64
		_, err := train.Evaluate(t.Context(), eng, mean, batches(1, 1, 2, float32(math.NaN()), 4, 5),
			train.LookAfterEveryStep(),
			train.OnProgress(func(p train.Progress) { seen = append(seen, p.Totals.Examples()) }))
		if !errors.Is(err, train.ErrDiverged) {
			t.Errorf("got %v", err)
		}
		wantNear(t, "progress", seen, []int64{1, 2})
	})
}
