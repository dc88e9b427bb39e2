package share

import (
	"context"
	"errors"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/gpu"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/raw"
)

// Port is one engine's way to the store. Calls of Apply may overlap, on one port or several.
type Port struct {
	store   *Store
	eng     *kiln.Engine
	hasRefs bool

	stream  *cuda.Stream  // the engine's, if it is on a GPU
	sameGPU bool          // that is the store's GPU, so a kernel can use the store's addresses
	events  []*cuda.Event // for each slice, if both are on GPUs

	// Room for one entry, on the engine's device, if the store is elsewhere. The engine's lock guards them.
	hostStage []byte
	gpuStage  *cuda.Buffer[byte]
}

// Open returns a port. Without references it can only [Give] and [Take]; with them, it must do one of those first.
func (s *Store) Open(ctx context.Context, eng *kiln.Engine, references bool) (*Port, error) {
	p := &Port{store: s, eng: eng, hasRefs: references}
	if err := bridge.Engine(eng).Do(ctx, func(*engine.Store) error { return p.prepare() }); err != nil {
		p.hasRefs = false
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// prepare does what is slow or may fail, so that it does not happen with a slice locked.
func (p *Port) prepare() (err error) {
	s, device := p.store, p.eng.GPU()
	if device == nil {
		if s.gpu != nil {
			p.hostStage = raw.Make(s.largest)
		}
		return nil
	}
	p.stream, p.sameGPU = device.Stream(), s.gpu != nil && s.gpu.Device().Index == device.Device().Index
	for _, sl := range s.slices {
		for _, e := range sl.entries {
			if err := device.Load(e.rule.kernel()); err != nil {
				return err
			}
		}
		if s.gpu != nil {
			event, err := device.NewEvent()
			if err != nil {
				return err
			}
			p.events = append(p.events, event)
		}
	}
	if !p.sameGPU {
		p.gpuStage, err = cuda.Alloc[byte](p.stream, s.largest)
	}
	return err
}

// transfer is an entry with the engine's memory for it.
type transfer struct {
	*entry
	own  *engine.Value
	ref  backend.Buffer // nil for a port without references
	kept float32        // the share of its change that an exchange leaves the engine
}

// Apply does an op to the variables in a set, or for nil to all, between two of the engine's runs. On a GPU it only
// queues the work, unless the store is on the host. If ctx ends it, nothing has changed.
func (p *Port) Apply(ctx context.Context, op Op, only map[*kiln.Var]bool) error {
	return p.apply(ctx, op, only, 0)
}

// Blend is an [Exchange] of all variables, in which the engine keeps a share of its change to parameters.
func (p *Port) Blend(ctx context.Context, kept float32) error {
	return p.apply(ctx, Exchange, nil, kept)
}

func (p *Port) apply(ctx context.Context, op Op, only map[*kiln.Var]bool, kept float32) error {
	return bridge.Engine(p.eng).Do(ctx, func(values *engine.Store) (err error) {
		work := make([][]transfer, len(p.store.slices))
		for i, sl := range p.store.slices {
			work[i], err = p.find(values, sl, op, only, kept)
			if err != nil {
				return err
			}
		}
		// The copies will wait for queued steps: let that be with no lock held.
		if p.stream != nil && p.store.gpu == nil {
			if err := p.stream.Wait(ctx); err != nil {
				return err
			}
		}
		for i, transfers := range work {
			if len(transfers) > 0 {
				if err := p.applyToSlice(i, op, transfers); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (p *Port) find(
	values *engine.Store, sl *slice, op Op, only map[*kiln.Var]bool, kept float32,
) (transfers []transfer, err error) {
	for _, e := range sl.entries {
		if only != nil && !only[e.v] {
			continue
		}
		m := transfer{entry: e}
		if e.v.IsParam() {
			m.kept = kept
		}
		m.own, err = values.Lend(bridge.Var(e.v), op == Take)
		if err != nil {
			return nil, err
		}
		if p.hasRefs {
			ref, err := values.Lend(bridge.Var(e.ref), true)
			if err != nil {
				return nil, err
			}
			m.ref = ref.Buffer
		}
		transfers = append(transfers, m)
	}
	return transfers, nil
}

func (p *Port) applyToSlice(i int, op Op, transfers []transfer) (err error) {
	sl, apply := p.store.slices[i], p.onHost
	sl.mu.Lock()
	defer sl.mu.Unlock()
	if p.stream != nil {
		apply = p.onGPU
	}
	switch {
	case sl.last == nil:
	case p.stream == nil:
		err = sl.last.Wait(context.Background())
	case sl.last != p.events[i]:
		err = p.stream.WaitEvent(sl.last)
	}
	err = unlessClosed(err)
	if err != nil {
		return err
	}
	for j := 0; j < len(transfers) && err == nil; j++ {
		err = apply(op, transfers[j])
	}
	sl.last = nil
	if p.events != nil {
		sl.last, err = p.events[i], errors.Join(err, p.stream.Record(p.events[i]))
	}
	return err
}

// unlessClosed drops the error that an engine or a port has closed. Either finishes its work first.
func unlessClosed(err error) error {
	if errors.Is(err, cuda.ErrClosed) {
		return nil
	}
	return err
}

func (p *Port) onHost(op Op, m transfer) error {
	own, ref := backend.Value{Device: m.own.Buffer}.Bytes(), backend.Value{Device: m.ref}.Bytes()
	if op&toEngine != 0 {
		m.own.Fresh = false
	}
	if p.store.gpu == nil {
		m.rule.onHost(op, m.kept, m.host, own, ref)
		return nil
	}
	ctx, stream, stage := context.Background(), p.store.gpu.Stream(), p.hostStage[:m.bytes]
	if op != Give {
		if err := m.device.Read(ctx, stream, stage); err != nil {
			return err
		}
	}
	m.rule.onHost(op, m.kept, stage, own, ref)
	if op&toStore == 0 {
		return nil
	}
	return m.device.Write(ctx, stream, stage)
}

func (p *Port) onGPU(op Op, m transfer) error {
	if p.sameGPU {
		return p.launch(op, m, m.address)
	}
	stage, err := p.gpuStage.Slice(0, m.bytes)
	switch {
	case err != nil, op == Give:
	case p.store.gpu == nil:
		err = stage.Write(context.Background(), p.stream, m.host)
	default:
		err = stage.CopyFrom(p.stream, m.device)
	}
	if err == nil {
		err = p.launch(op, m, stage)
	}
	switch {
	case err != nil, op&toStore == 0:
		return err
	case p.store.gpu == nil:
		return stage.Read(context.Background(), p.stream, m.host)
	}
	return m.device.CopyFrom(p.stream, stage)
}

// launch queues the kernel. shared is an address or a buffer.
func (p *Port) launch(op Op, m transfer, shared any) error {
	var ref, narrow any
	if m.ref != nil {
		ref = gpu.Memory(m.ref)
	}
	if op&toEngine != 0 && m.own.Fresh {
		narrow = gpu.Memory(m.own.Narrow)
	}
	config := cuda.Elementwise((m.count + lanes - 1) / lanes)
	return p.stream.Launch(m.rule.kernel(), config, int32(op), m.kept, shared, gpu.Memory(m.own.Buffer), ref, narrow,
		int64(m.count))
}

// Close waits for the port's work, and frees what it holds. No Apply of its own may be under way.
func (p *Port) Close() error {
	err := bridge.Engine(p.eng).Do(context.Background(), func(*engine.Store) error { return nil })
	if err != nil {
		return nil //nolint:nilerr // The engine is closed, and so all is done and freed.
	}
	if p.events != nil {
		err = unlessClosed(p.stream.Wait(context.Background()))
	}
	for _, event := range p.events {
		err = errors.Join(err, unlessClosed(event.Close()))
	}
	if p.gpuStage != nil {
		err = errors.Join(err, unlessClosed(p.gpuStage.Free()))
	}
	if p.hasRefs {
		err = errors.Join(err, p.eng.Release(p.store.refs))
	}
	return err
}
