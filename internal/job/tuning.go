package job

import (
	"bytes"
	"math/rand/v2"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/safetensors"
)

// CheckOutIsNotBase refuses a run that would write into the folder of the model that it tunes.
func (r *Run) CheckOutIsNotBase() error {
	if sameFile(r.Network, r.Out) {
		return Usagef("--out is the folder of --network, whose weights the run needs until it ends; choose another")
	}
	return nil
}

// HoldOut sets some examples aside, to be only scored. The run's seed does not change which.
func HoldOut[T any](all []T, count int) (kept, held []T) {
	for i, draw := range rand.New(rand.NewPCG(0, 0)).Perm(len(all)) {
		if draw < count {
			held = append(held, all[i])
		} else {
			kept = append(kept, all[i])
		}
	}
	return kept, held
}

// RereadWeights is the [Task.Reread] of a job that checks only its files of weights.
func RereadWeights(name string, contents []byte) (_ []byte, err error) {
	if strings.HasSuffix(name, ".safetensors") {
		_, _, err = safetensors.Read(bytes.NewReader(contents))
	}
	return contents, err
}

// Unshard returns a new engine that holds the whole of a sharded model, for the caller to close.
func (r *Run) Unshard(model *kiln.VarSet) (*kiln.Engine, error) {
	eng, err := kiln.Open(r.FirstEngine().Device(), kiln.Logger(nil))
	if err != nil {
		return nil, err
	}
	if err := eng.Copy(model, r.FirstEngine(), model); err != nil {
		_ = eng.Close() // the first error says more
		return nil, err
	}
	return eng, nil
}
