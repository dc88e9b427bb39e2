package train

import (
	"math"
	"strconv"

	"github.com/kiln/kiln"
)

// halving is the state of the rule that [Halving] describes.
type halving struct {
	start, stop float64
	on          bool
}

// next takes the best validation loss before and after an epoch.
func (h *halving) next(before, after float64) (halve, stop bool) {
	gain := 0.0
	if after < before {
		gain = (before - after) / math.Abs(before)
	}
	if h.on && gain < h.stop {
		return false, true
	}
	h.on = h.on || gain < h.start
	return h.on, false
}

// readRate returns a learning rate as the shortest decimal that its variable rounds to, so that 0.008 reads as 0.008.
func readRate(eng *kiln.Engine, rate *kiln.Var) (float64, error) {
	a, err := eng.Get(rate)
	if err != nil {
		return 0, err
	}
	x, err := a.Float()
	if err != nil || rate.DType() != kiln.Float32 {
		return x, err
	}
	return strconv.ParseFloat(strconv.FormatFloat(x, 'g', -1, 32), 64)
}

func halveRate(eng *kiln.Engine, rate *kiln.Var) error {
	x, err := readRate(eng, rate)
	if err != nil {
		return err
	}
	return eng.Set(rate, kiln.Scalar(x/2))
}

// backup is a second value of some variables, on the device. A nil backup keeps nothing.
type backup struct {
	eng        *kiln.Engine
	live, kept *kiln.VarSet
}

// newBackup returns a backup that must be kept before it is restored.
func newBackup(eng *kiln.Engine, live *kiln.VarSet) (*backup, error) {
	kept, err := kiln.Clone(live)
	return &backup{eng, live, kept}, err
}

// release frees the copy. If that fails, so has the engine, and its next use says so.
func (b *backup) release() {
	if b != nil {
		_ = b.eng.Release(b.kept)
	}
}

func (b *backup) save() error {
	if b == nil {
		return nil
	}
	return b.eng.Copy(b.kept, b.eng, b.live)
}

func (b *backup) restore() error {
	if b == nil {
		return nil
	}
	return b.eng.Copy(b.live, b.eng, b.kept)
}
