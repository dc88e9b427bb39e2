package gpu

import (
	"errors"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/nv/driver"
)

// Under KILN_SEPARATE_BUFFERS=1 every temporary, input and result has an allocation of its own, of its exact size, so
// that a memory checker sees a kernel that goes past one.

// noteStorages lists the temporaries of a plan or a loop's body.
func (e *executable) noteStorages(steps []*compiler.Step) {
	if !driver.SeparateBuffers() {
		return
	}
	if e.separate == nil {
		e.separate = map[*loop.Storage]*buffer{}
	}
	for _, s := range steps {
		for _, storage := range s.Storages() {
			if storage.Place == loop.Arena {
				e.separate[storage] = nil
			}
		}
	}
}

func (q *queue) runSeparately() (err error) {
	e := q.executable
	var taken []*buffer
	take := func(bytes int) (b *buffer) {
		if err == nil {
			b, err = e.device.alloc(bytes)
			taken = append(taken, b)
		}
		return b
	}
	defer func() {
		for _, b := range taken {
			err = errors.Join(err, b.Free())
		}
	}()
	move := func(to, from uintptr, bytes int) {
		if err == nil {
			err = e.device.main.Do(func(r *cuda.Raw) error {
				return driver.Stream(r.Stream()).Copy(to, from, int64(bytes))
			})
		}
	}
	for storage := range e.separate {
		e.separate[storage] = take(storage.Bytes)
	}
	var finish []func()
	moved := map[*uintptr]bool{}
	for _, s := range e.plan.Steps {
		for _, storage := range s.Storages() {
			at := q.operandAt(storage)
			if at == nil || moved[at] || storage.Bytes == 0 {
				continue
			}
			given, own := *at, take(storage.Bytes)
			if err != nil {
				return err
			}
			*at, moved[at] = own.address, true
			if storage.Place == loop.Input {
				move(own.address, given, storage.Bytes)
			} else {
				finish = append(finish, func() { move(given, own.address, storage.Bytes) })
			}
		}
	}
	if err == nil {
		err = q.launchAll()
	}
	for _, f := range finish {
		f()
	}
	return err
}

// operandAt returns where the address of an input or a result is kept, or nil for any other storage.
func (q *queue) operandAt(s *loop.Storage) *uintptr {
	switch s.Place {
	case loop.Input:
		return &q.in[s.Index]
	case loop.Output:
		return &q.out[s.Index]
	}
	return nil
}
