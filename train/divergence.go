package train

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln"
)

// errBadInput matches a divergence that came from the data, which no learning rate would cure.
var errBadInput = errors.New("bad input")

// divergenceMonitor keeps, on the device, what explains the first loss of a pass that is not finite: the number of good
// batches before it, and then a cause.
type divergenceMonitor struct{ record *kiln.Var }

// The causes. One above these is twice the position of an input that is not finite, plus 1 if it has a NaN.
const (
	stillFinite = iota
	notTheData
	firstInput
)

func newDivergenceMonitor() divergenceMonitor {
	return divergenceMonitor{kiln.NewBuffer(kiln.Int64, kiln.Init{}, 2)}
}

func (m divergenceMonitor) reset(eng *kiln.Engine, position int64) error {
	return eng.Set(m.record, kiln.NewArray([]int64{position, stillFinite}))
}

func (m divergenceMonitor) watch(g *kiln.Graph, loss kiln.Tensor, in []kiln.Tensor) {
	cause := g.Full(kiln.Int64, notTheData)
	for i, x := range slices.Backward(in) {
		if x.DType().IsFloat() {
			largest := x.Abs().Max()
			cause = kiln.Where(largest.Equal(math.Inf(1)), firstInput+2*i, cause)
			cause = kiln.Where(largest.IsNaN(), firstInput+2*i+1, cause)
		}
	}
	good, known := g.Read(m.record).At(0, 0), g.Read(m.record).At(0, 1)
	cause = kiln.Where(loss.Reshape().Abs().Less(math.Inf(1)), stillFinite, cause)
	cause = kiln.Where(known.Equal(stillFinite), cause, known)
	g.Assign(m.record, kiln.Where(g.Arange(kiln.Int32, 2).Equal(0), good.Add(cause.Equal(stillFinite)), cause))
}

// describe names the batch and the input that made the loss diverge, or returns "" if none did.
func (m divergenceMonitor) describe(eng *kiln.Engine) (string, error) {
	record, err := valuesOf[int64](eng, m.record)
	if err != nil || record[1] < firstInput {
		return "", err
	}
	cause := record[1] - firstInput
	what := [...]string{"an infinity", "a NaN"}[cause%2]
	return fmt.Sprintf("batch %d has %s in input %d", record[0]+1, what, cause/2), nil
}

// diverged returns the error of a pass whose loss is not finite. It is a collective.
func (w *passRun) diverged() error {
	mine, err := w.monitor.describe(w.eng)
	if err != nil {
		return err
	}
	causes, err := gather(w.ctx, w.workers, mine)
	if err != nil {
		return err
	}
	rank := slices.IndexFunc(causes, func(cause string) bool { return cause != "" })
	switch {
	case rank < 0:
		return onAllWorkers(ErrDiverged)
	case len(causes) > 1:
		return onAllWorkers(fmt.Errorf("%w: on rank %d, %s", ErrDiverged, rank, causes[rank]), errBadInput)
	}
	return onAllWorkers(fmt.Errorf("%w: %s", ErrDiverged, causes[rank]), errBadInput)
}
