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
	"github.com/kiln/kiln/internal/nv/driver"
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

// queue is where a launcher queues its step, and the addresses that it uses.
type queue struct {
	executable   *executable
	arena        uintptr
	vars         []backend.Buffer
	in, out      []uintptr
	firstLiteral int

	stream        *cuda.Stream
	raw           *cuda.Raw
	followsKernel bool // all that the step waits for is the step before it on its stream
	args          driver.Args
}

func (q *queue) handle() driver.Stream { return driver.Stream(q.raw.Stream()) }

func (q *queue) address(s *loop.Storage) uintptr {
	if s == nil {
		return 0
	}
	switch s.Place {
	case loop.Input:
		return q.in[s.Index]
	case loop.Output:
		return q.out[s.Index]
	case loop.Variable:
		return q.vars[s.Index].(*buffer).address
	case loop.Literal:
		return q.executable.literals[q.firstLiteral+s.Index].address
	}
	if own := q.executable.separate[s]; own != nil {
		return own.address
	}
	return q.arena + uintptr(s.Index)
}

func (q *queue) operand(o compiler.Operand) uintptr {
	return q.address(o.Buffer.Storage) + uintptr(o.Offset*o.Buffer.DType.Size())
}

// launch queues one step on a stream.
func (q *queue) launch(stream *cuda.Stream, s *compiler.Step) error {
	return stream.Do(func(r *cuda.Raw) error {
		q.stream, q.raw = stream, r
		return q.executable.launchers[s](q)
	})
}

// launchAll queues the steps one after another.
func (q *queue) launchAll() error {
	for _, s := range q.executable.plan.Steps {
		if err := q.launch(q.executable.device.main, s); err != nil {
			return err
		}
	}
	return nil
}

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
		q := &queue{executable: e, arena: arena.(*buffer).address, vars: vars, in: in, out: out, firstLiteral: e.firstLiteral}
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
	if known.lastRun = e.runs; known.graph == nil {
		if known.graph, err = e.device.ctx.Capture(q.record, urgent); err != nil {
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
	if e.spoiled++; e.spoiled == maxSpoiled {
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
	if delete(e.instances, oldest); graph == nil {
		return nil
	}
	return graph.Close()
}

var urgent = cuda.Priority(1)

// record queues every step on its lane.
func (q *queue) record(first *cuda.Stream) (err error) {
	plan, streams := q.executable.plan, map[int]*cuda.Stream{0: first}
	for _, s := range plan.Steps {
		if streams[s.Lane] != nil {
			continue
		}
		var opts []cuda.StreamOption
		if s.Urgent {
			opts = append(opts, urgent)
		}
		if streams[s.Lane], err = first.Fork(opts...); err != nil {
			return err
		}
	}
	events := map[*compiler.Step]*cuda.Event{}
	defer func() {
		for _, event := range events {
			err = errors.Join(err, event.Close())
		}
	}()
	for _, s := range plan.Steps {
		for _, earlier := range s.After {
			if events[earlier] == nil {
				event, err := q.executable.device.ctx.NewEvent()
				if err != nil {
					return err
				}
				events[earlier] = event
			}
		}
	}
	previous := make([]*compiler.Step, plan.Lanes)
	for _, s := range plan.Steps {
		stream := streams[s.Lane]
		for _, earlier := range s.After {
			if err := stream.WaitEvent(events[earlier]); err != nil {
				return err
			}
		}
		last := previous[s.Lane]
		q.followsKernel, previous[s.Lane] = len(s.After) == 0 && last != nil && endsInKernel(last), s
		if err := q.launch(stream, s); err != nil {
			return err
		}
		if events[s] != nil {
			if err := stream.Record(events[s]); err != nil {
				return err
			}
		}
	}
	return nil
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
