package kaldi

import (
	"context"
	"io"
	"iter"
	"os"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/train"
)

// saver keeps the best model in a file, which it writes while training goes on. It must be waited for.
type saver struct {
	atomicfile.Background
	eng        *kiln.Engine
	net        *Network
	path       string
	write      func(model func(io.Writer) error) error
	onSave     func(train.Report)
	leave      bool  // a finished run's file, even if it is missing
	unwritable error // why a file cannot be made
}

func newSaver(eng *kiln.Engine, net *Network, c *config) *saver {
	s := &saver{eng: eng, net: net, path: c.path, write: c.extra.Save, onSave: c.extra.OnSave, leave: c.extra.LeaveFinished}
	if s.write == nil {
		s.unwritable = atomicfile.Check(atomicfile.Resolve(c.path))
		s.write = func(model func(io.Writer) error) error { return atomicfile.Write(c.path, model) }
	}
	return s
}

// refusal is a source that has only an error.
type refusal struct{ err error }

// Open implements [data.Source].
func (r refusal) Open(context.Context, data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	return func(yield func([]*kiln.Array, error) bool) { yield(nil, r.err) }
}

// save takes the weights of an accepted epoch off the engine, and returns without waiting for the file.
func (s *saver) save(r train.Report) error {
	if !r.Best {
		return s.Err()
	}
	model, err := s.net.snapshot(s.eng)
	if err != nil {
		return err
	}
	return s.Start(func() error {
		if err := s.write(func(w io.Writer) error { return model.Write(w, true) }); err != nil {
			return err
		}
		if s.onSave != nil {
			s.onSave(r)
		}
		return nil
	})
}

// finish has the file written before the last checkpoint is, so that a run which that calls finished is so.
func (s *saver) finish(r train.Report) error {
	if r.Last {
		return s.Wait()
	}
	return nil
}

// catchUp writes the best model of a run that goes on from a checkpoint, since the file may be of another epoch.
// A finished run's file is left alone, if it is there.
func (s *saver) catchUp(earlier []train.Report) error {
	if _, err := os.Stat(s.path); (err == nil || s.leave) && len(earlier) > 0 && earlier[len(earlier)-1].Last {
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
