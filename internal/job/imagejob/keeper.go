package imagejob

import (
	"bytes"
	"context"
	"os"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/train"
)

// waitInterval keeps epochs of a second from spending much of their time waiting for the disk.
const waitInterval = 30 * time.Second

// keeper is the hooks of the worker that writes the folder. Its writer must be waited for.
type keeper struct {
	Training
	classifier *Classifier
	eng        *kiln.Engine
	factor     *kiln.Program // the schedule's, at a step
	writer     atomicfile.Background
	waited     time.Time
	kept       bool // the folder has weights of this run
}

// save has the weights on the disk before the epoch's checkpoint, which cannot bring them back once training has moved
// on. Only when epochs are quick are they written while the next one runs.
func (k *keeper) save(r train.Report) error {
	var weights bytes.Buffer
	if err := k.eng.Save(&weights, k.classifier.Weights()); err != nil {
		return err
	}
	k.kept = true
	err := k.writer.Start(func() error {
		err := k.Save(atomicfile.Bytes("", weights.Bytes()).Fill)
		if err == nil {
			k.OnSave(r)
		}
		return err
	})
	if r.Last || time.Since(k.waited) >= waitInterval {
		k.waited = time.Now()
		return k.writer.Wait()
	}
	return err
}

func (k *keeper) afterEpoch(r train.Report) error {
	err := k.writer.Wait()
	if r.Best = r.Best || r.Last || !k.kept; err == nil && r.Best {
		err = k.save(r)
	}
	if err == nil {
		err = k.describe(&r)
	}
	if err != nil {
		return err
	}
	return k.AfterEpoch(r)
}

// resume leaves the weights alone.
func (k *keeper) resume(earlier []train.Report) error {
	_, missing := os.Stat(WeightsPath(k.Dir))
	for i := range earlier {
		r := &earlier[i]
		if r.Best = r.Best || r.Last; r.Best && missing == nil {
			k.kept = true
			k.OnSave(*r)
		}
		if err := k.describe(r); err != nil {
			return err
		}
	}
	return k.OnResume(earlier)
}

// describe gives a report the rate of its epoch's middle.
func (k *keeper) describe(r *train.Report) error {
	out, err := k.factor.Run(context.Background(), kiln.Scalar(float64((r.Epoch-1)*k.Steps()+k.Steps()/2)))
	if err != nil {
		return err
	}
	share, err := out[0].Float()
	r.Rate *= share
	return err
}
