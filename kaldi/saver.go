package kaldi

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/atomicfile"
	"github.com/kiln/kiln/internal/kaldi/nnet"
)

// saver writes models to a file on a goroutine of its own. If it falls behind, it skips to the latest.
type saver struct {
	waiting chan *nnet.Network
	done    chan struct{}
	err     atomic.Pointer[error] // the first
}

// startSaver fails at once, not an epoch later, if no file can be made beside path. The saver must be finished.
func startSaver(path string) (*saver, error) {
	probe, err := os.CreateTemp(filepath.Dir(path), ".kiln-*")
	if err == nil {
		err = errors.Join(probe.Close(), os.Remove(probe.Name()))
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot write %s: %w", path, cause.Err)
	}
	s := &saver{waiting: make(chan *nnet.Network, 1), done: make(chan struct{})}
	go func() {
		defer close(s.done)
		for model := range s.waiting {
			if err := atomicfile.Write(path, func(w io.Writer) error { return model.Write(w, true) }); err != nil {
				s.err.CompareAndSwap(nil, &err)
			}
		}
	}()
	return s, nil
}

// save takes the weights off the engine, and returns without waiting for the file.
func (s *saver) save(net *Network, eng *kiln.Engine) error {
	model, err := net.snapshot(eng)
	if err != nil {
		return err
	}
	select {
	case <-s.waiting:
	default:
	}
	s.waiting <- model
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
