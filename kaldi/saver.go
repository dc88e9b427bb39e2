package kaldi

import (
	"io"
	"os"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/train"
)

// modelSaver keeps the best model in a file, which it writes while training goes on. It must be waited for.
type modelSaver struct {
	atomicfile.Background
	eng        *kiln.Engine
	net        *Network
	path       string
	unwritable error // why the file cannot be made
}

// save takes the weights of an accepted epoch off the engine, and returns without waiting for the file.
func (s *modelSaver) save(r train.Report) error {
	if !r.Best {
		return s.Err()
	}
	model, err := s.net.snapshot(s.eng)
	if err != nil {
		return err
	}
	return s.Start(func() error {
		return atomicfile.Write(s.path, func(w io.Writer) error { return model.Write(w, true) })
	})
}

// finish waits for the model to be written before the last checkpoint is, so that a finished run has its model.
func (s *modelSaver) finish(r train.Report) error {
	if r.Last {
		return s.Wait()
	}
	return nil
}

// catchUp writes the best model of a run that goes on from a checkpoint, since the file may be of another epoch.
// A finished run's file is left alone, if it is there.
func (s *modelSaver) catchUp(earlier []train.Report) error {
	if _, err := os.Stat(s.path); err == nil && len(earlier) > 0 && earlier[len(earlier)-1].Last {
		return nil
	}
	if s.unwritable != nil {
		return s.unwritable
	}
	for _, r := range slices.Backward(earlier) {
		if r.Best {
			return s.save(r)
		}
	}
	return nil
}
