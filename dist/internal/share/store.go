// Package share keeps one copy of a model's variables, on a GPU or on the host, and merges engines' changes with it.
//
// It works on variables as they are stored, in place, so nothing is transposed or staged between engines on one
// device. An engine's reference is what its variables were at its last exchange with the store; its change is the
// difference from that.
//
// The variables are grouped into slices, each with a lock, and every engine takes them in the same order. On a GPU a
// lock is held only while work is queued: an event then orders that work after the slice's last.
package share

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// A slice is closed once it has an eighth of the bytes, and at least leastSlice.
const (
	sliceShare    = 8
	minSliceBytes = 1 << 16
)

// Store is the shared copy.
type Store struct {
	gpu     *cuda.Context // nil on the host. It is the store's own, so any engine may close first
	refs    *kiln.VarSet  // under which each engine holds its references
	slices  []*slice
	largest int // the bytes of the largest entry
}

type slice struct {
	entries []*entry

	mu   sync.Mutex
	last *cuda.Event // ends the latest work on the slice, unless that is known to be done
}

// entry is one variable.
type entry struct {
	v, ref       *kiln.Var
	rule         rule
	count, bytes int

	host    []byte
	device  *cuda.Buffer[byte]
	address uintptr
}

// New returns a store of zeros, on a GPU that [cuda.Open] knows or, for "", on the host.
func New(vars *kiln.VarSet, gpu string) (_ *Store, err error) {
	s := &Store{}
	s.refs, err = kiln.Clone(vars)
	if err != nil {
		return nil, err
	}
	var entries []*entry
	total := 0
	for i := range vars.Len() {
		v := vars.At(i)
		e := &entry{v: v, ref: s.refs.At(i), rule: ruleFor(v), count: ir.Shape(v.Shape()).Size()}
		e.bytes = e.count * ir.DType(v.DType()).Size()
		if e.bytes > 0 {
			entries, total, s.largest = append(entries, e), total+e.bytes, max(s.largest, e.bytes)
		}
	}
	room := 0
	for _, e := range entries {
		if room <= 0 {
			s.slices, room = append(s.slices, &slice{}), max(total/sliceShare, minSliceBytes)
		}
		last := s.slices[len(s.slices)-1]
		last.entries, room = append(last.entries, e), room-e.bytes
	}
	if gpu == "" {
		return s, allocateOnHost(entries, total)
	}
	s.gpu, err = cuda.Open(gpu, cuda.Logger(nil))
	if err != nil {
		return nil, err
	}
	if err := allocateOnGPU(entries, s.gpu.Stream()); err != nil {
		return nil, errors.Join(fmt.Errorf("its %d bytes: %w", total, err), s.Close())
	}
	return s, nil
}

func allocateOnHost(entries []*entry, total int) error {
	if err := backend.CheckHostMemory(int64(total)); err != nil {
		return err
	}
	for _, e := range entries {
		e.host = raw.Make(e.bytes)
	}
	return nil
}

func allocateOnGPU(entries []*entry, stream *cuda.Stream) error {
	err := stream.Do(func(r *cuda.Raw) (err error) {
		for _, e := range entries {
			e.device, err = cuda.Alloc[byte](stream, e.bytes)
			if err != nil {
				return err
			}
			e.address, err = r.Addr(e.device)
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return stream.Wait(context.Background()) // other streams use the addresses, and must come after the zeroing
}

// Close frees the store. Its ports must be closed first.
func (s *Store) Close() error {
	if s.gpu == nil {
		return nil
	}
	return s.gpu.Close()
}
