package gpu

import (
	"errors"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/nv/driver"
)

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

	scratch, counters uintptr                   // of the step in hand
	carried           [2]uintptr                // from one step of a loop to the next
	trial             map[*loop.Storage]uintptr // if set, where everything is
}

func (q *queue) handle() driver.Stream { return driver.Stream(q.raw.Stream()) }

func (q *queue) address(s *loop.Storage) uintptr {
	if s != nil && s.Place == loop.Scratch {
		return q.scratch + uintptr(s.Index)
	}
	if s == nil || q.trial != nil {
		return q.trial[s]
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

// operand returns the address of an operand's first element, or 0 for one that is left out.
func (q *queue) operand(o compiler.Operand) uintptr {
	if o.Buffer == nil {
		return 0
	}
	return q.address(o.Buffer.Storage) + uintptr(o.Offset*o.Buffer.DType.Size())
}

func (q *queue) operands(operands []compiler.Operand) []uintptr {
	addresses := make([]uintptr, len(operands))
	for i, o := range operands {
		addresses[i] = q.operand(o)
	}
	return addresses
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
		streams[s.Lane], err = first.Fork(opts...)
		if err != nil {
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
