package kaldi

import (
	"io"
	"sync/atomic"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/internal/kaldi/outfile"
	"github.com/kiln/kiln/train"
)

// saver writes models to a file on a goroutine of its own. If it falls behind, it skips to the latest.
type saver struct {
	waiting chan checkpoint
	done    chan struct{}
	err     atomic.Pointer[error] // the first
}

// checkpoint is the model that an epoch ended with.
type checkpoint struct {
	model  *nnet.Network
	report train.Report
}

// companion is a file that is written together with the first model.
type companion struct {
	path     string
	contents []byte
}

// startSaver fails at once, not an epoch later, if a file cannot be made. The saver must be finished.
func startSaver(c *config) (*saver, error) {
	var next checkpoint
	files := []outfile.File{{Path: c.path, Fill: func(w io.Writer) error { return next.model.Write(w, true) }}}
	for _, f := range c.companions {
		files = append(files, outfile.File{Path: f.path, Fill: func(w io.Writer) error {
			_, err := w.Write(f.contents)
			return err
		}})
	}
	for _, f := range files {
		if err := outfile.Check(f.Path); err != nil {
			return nil, err
		}
	}
	s := &saver{waiting: make(chan checkpoint, 1), done: make(chan struct{})}
	go func() {
		defer close(s.done)
		for next = range s.waiting {
			if err := outfile.WriteTogether(files...); err != nil {
				s.err.CompareAndSwap(nil, &err)
				continue
			}
			if files = files[:1]; c.onSave != nil {
				c.onSave(next.report)
			}
		}
	}()
	return s, nil
}

// save takes the weights off the engine, and returns without waiting for the file.
func (s *saver) save(net *Network, eng *kiln.Engine, r train.Report) error {
	model, err := net.snapshot(eng)
	if err != nil {
		return err
	}
	select {
	case <-s.waiting:
	default:
	}
	s.waiting <- checkpoint{model, r}
	return s.failure()
}

func (s *saver) failure() error {
	if err := s.err.Load(); err != nil {
		return *err
	}
	return nil
}

// finish waits for the file.
func (s *saver) finish() error {
	close(s.waiting)
	<-s.done
	return s.failure()
}
