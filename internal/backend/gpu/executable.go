package gpu

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/loop"
)

type executable struct {
	device       *device
	plan         *compiler.Plan
	launchers    map[*compiler.Step]launcher
	cleanups     []func() error // to run in the context, once no step is under way
	counterBytes int
	literalData  [][]byte // those of loops' bodies, and then the plan's own
	firstLiteral int
	peers        []backend.Peers
	separate     map[*loop.Storage]*buffer // in place of the arena, for a memory checker
	waitsForHost bool                      // so it cannot be captured

	// These are made at the first run.
	counters *buffer
	literals []*buffer

	instances map[string]*instance // by all the addresses that they use
	runs      int
	spoiled   int // captures that failed since one last worked
	key       []byte
}

// instance is the step on one set of addresses. A CUDA graph fixes them, so the first run on a set launches its steps
// one by one, and only one that comes back is captured.
type instance struct {
	graph   *cuda.Graph
	lastRun int
}

const (
	maxInstances = 160
	// maxSpoiled is how many captures in a row may fail before a step is always launched piece by piece. Other code in
	// the process spoils one by waiting for the whole GPU at that moment.
	maxSpoiled = 3
)

func (e *executable) Memory() (working, more int64) {
	return int64(e.plan.Arena), e.device.arena.Growth(e.plan.Arena)
}

func (e *executable) Vars() []backend.VarUse { return e.plan.Vars }

func (e *executable) Run(ctx context.Context, vars []backend.Buffer, in, out []backend.Value) (backend.Pending, error) {
	d := e.device
	if err := e.upload(); err != nil {
		return nil, err
	}
	arena, err := d.arena.Reserve(d, e, e.plan.Arena)
	if err != nil {
		return nil, err
	}
	f, err := d.ring.run(ctx, in, out, func(in, out []uintptr) error {
		q := &queue{
			executable: e, arena: arena.(*buffer).address, vars: vars, in: in, out: out, firstLiteral: e.firstLiteral,
		}
		if d.recorder != nil {
			return q.profile()
		}
		if e.separate != nil {
			return q.runSeparately()
		}
		return e.replay(q)
	})
	if err != nil {
		return nil, err
	}
	if e.peers != nil {
		return sharedFlight{f, e.peers}, nil
	}
	return f, nil
}

func (e *executable) upload() (err error) {
	for _, data := range e.literalData[len(e.literals):] {
		b, err := e.device.Take(data)
		if err != nil {
			return err
		}
		e.literals = append(e.literals, b.(*buffer))
	}
	if e.counters == nil {
		e.counters, err = e.device.alloc(e.counterBytes)
	}
	return err
}

func (e *executable) replay(q *queue) (err error) {
	e.key = binary.NativeEndian.AppendUint64(e.key[:0], uint64(q.arena))
	for _, v := range q.vars {
		e.key = binary.NativeEndian.AppendUint64(e.key, uint64(v.(*buffer).address))
	}
	for _, address := range slices.Concat(q.in, q.out) {
		e.key = binary.NativeEndian.AppendUint64(e.key, uint64(address))
	}
	e.runs++
	known := e.instances[string(e.key)]
	if known == nil || len(e.plan.Steps) == 0 || e.waitsForHost || known.graph == nil && e.spoiled == maxSpoiled {
		e.instances[string(e.key)] = &instance{lastRun: e.runs}
		if err := q.launchAll(); err != nil {
			return err
		}
		return e.evict()
	}
	known.lastRun = e.runs
	if known.graph == nil {
		known.graph, err = e.device.ctx.Capture(q.record, urgent)
		if err != nil {
			return e.launchInstead(q, err)
		}
		e.spoiled = 0
	}
	return known.graph.Launch(e.device.main)
}

// launchInstead runs a step whose capture failed, and so ran nothing.
func (e *executable) launchInstead(q *queue, cause error) error {
	q.followsKernel = false
	if err := q.launchAll(); err != nil {
		return err
	}
	e.spoiled++
	if e.spoiled == maxSpoiled {
		e.device.logger.Warn("a step cannot be captured as a CUDA graph, and would be faster as one", "reason", cause)
	}
	return nil
}

func (e *executable) evict() error {
	if len(e.instances) <= maxInstances {
		return nil
	}
	var oldest string
	for key, i := range e.instances {
		if oldest == "" || i.lastRun < e.instances[oldest].lastRun {
			oldest = key
		}
	}
	graph := e.instances[oldest].graph
	delete(e.instances, oldest)
	if graph == nil {
		return nil
	}
	return graph.Close()
}

func (e *executable) Close() error {
	d := e.device
	d.mu.Lock()
	delete(d.executables, e)
	d.mu.Unlock()
	return errors.Join(d.main.Wait(context.Background()), d.arena.Release(e), e.release())
}

func (e *executable) release() error {
	errs := []error{e.counters.Free()}
	for _, b := range e.literals {
		errs = append(errs, b.Free())
	}
	for _, i := range e.instances {
		if i.graph != nil {
			errs = append(errs, i.graph.Close())
		}
	}
	return errors.Join(append(errs, e.device.main.Do(func(*cuda.Raw) (err error) {
		for _, cleanup := range slices.Backward(e.cleanups) {
			err = errors.Join(err, cleanup())
		}
		return err
	}))...)
}
