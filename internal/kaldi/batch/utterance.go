package batch

import (
	"fmt"
	"iter"
	"math"
	"math/bits"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// Utterance is frames with what is known about them.
type Utterance struct {
	Key      string
	Features kio.Matrix
	Targets  kio.Posterior
	// Weights is empty if each frame's is 1.
	Weights []float32
}

// Utterances ends at its first error.
type Utterances = iter.Seq2[*Utterance, error]

// Len returns the number of frames.
func (u *Utterance) Len() int { return u.Features.Rows }

// Cut keeps the first frames, of which there must be at least 1, and enough of everything.
func (u *Utterance) Cut(frames int) {
	m, p := &u.Features, &u.Targets
	m.Rows, m.Data = frames, m.Data[:frames*m.Cols]
	p.Pairs, p.Ends = p.Pairs[:p.Ends[frames-1]], p.Ends[:frames]
	u.Weights = u.Weights[:min(frames, len(u.Weights))]
}

// Scale multiplies the weight of each of the first frames.
func (u *Utterance) Scale(frames int, factor float32) {
	if factor == 1 {
		return
	}
	for len(u.Weights) < frames {
		u.Weights = append(u.Weights, 1)
	}
	for i := range u.Weights {
		u.Weights[i] *= factor
	}
}

// CheckFinite reports the first NaN or infinity.
func CheckFinite(m *kio.Matrix) error {
	const exponent = 0x7f800000 // all ones in either
	for i, x := range m.Data {
		if math.Float32bits(x)&exponent == exponent {
			return fmt.Errorf("frame %d has %v in column %d", i/m.Cols, x, i%m.Cols)
		}
	}
	return nil
}

// CheckWeights reports the first weight that is negative or not finite.
func CheckWeights(weights ...float32) error {
	for _, w := range weights {
		if valid := w >= 0 && w <= math.MaxFloat32; !valid {
			return fmt.Errorf("it has the weight %v, and weights must be finite and at least 0", w)
		}
	}
	return nil
}

// Form is the room that targets need. The zero Form has none.
type Form struct {
	// Pairs is the most that a frame has, rounded up to a power of two.
	Pairs int
	// Weighted is false if each frame has one class, and every share and weight is 1.
	Weighted bool
}

// Form returns the room that u's targets need.
func (u *Utterance) Form() Form {
	if u.Targets.Hard() {
		return Form{1, len(u.Weights) > 0}
	}
	most := 1
	for i := range u.Targets.Len() {
		most = max(most, len(u.Targets.Frame(i)))
	}
	return Form{powerOfTwo(most), true}
}

// Join returns the form that holds both.
func (f Form) Join(other Form) Form {
	return Form{max(f.Pairs, other.Pairs), f.Weighted || other.Weighted}
}

// powerOfTwo rounds a positive number up.
func powerOfTwo(n int) int { return 1 << bits.Len(uint(n-1)) }
