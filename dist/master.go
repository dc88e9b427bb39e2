package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist/internal/share"
)

// Master is the shared copy of a model that the workers of one process train at their own pace. Each [Worker] has an
// engine and an optimizer's state of its own, and every few steps adds its change to the master and takes the result.
//
// Changes to parameters and to integer buffers, such as counters, add up. A float buffer is taken for a running
// statistic: where two workers have both changed an element, it becomes their mean, and so never leaves the range of
// the values that workers gave it. One worker alone trains exactly as it would with no master.
//
// All methods of a master and its workers are safe from any goroutine.
type Master struct {
	vars   *kiln.VarSet
	known  map[*kiln.Var]bool
	device string

	lifetime context.Context // ends with Close
	end      context.CancelFunc
	filled   chan struct{}
	count    atomic.Int64 // of workers

	// Readers' and writers' locks, taken in this order. An exchange has a share of both.
	userLock  *semaphore.Weighted // Lock has it whole
	storeLock *semaphore.Weighted // held exclusively to change the fields below, or to keep exchanges out

	store   *share.Store // nil until it is filled
	workers map[*kiln.Engine]*Worker
}

// The weights of a share of a master's lock, and of all of it.
const (
	shared    = 1
	exclusive = math.MaxInt64
)

var errMasterClosed = errors.New("the master is closed")

// A MasterOption configures a [Master].
type MasterOption struct{ set func(*Master) }

// MasterOn sets where the master's copy is kept: "cpu", or a GPU such as "cuda:1". The default is the device of the
// engine that fills it. Workers on the master's own device exchange fastest.
func MasterOn(device string) MasterOption { return MasterOption{func(m *Master) { m.device = device }} }

// NewMaster returns a master for a model's variables, which has no values until a worker joins. Close it when done.
func NewMaster(vars *kiln.VarSet, opts ...MasterOption) (*Master, error) {
	if err := vars.Err(); err != nil {
		return nil, err
	}
	if vars.Len() == 0 {
		return nil, errors.New("a master needs at least one variable")
	}
	m := &Master{
		vars: vars, known: map[*kiln.Var]bool{}, filled: make(chan struct{}), workers: map[*kiln.Engine]*Worker{},
		userLock: semaphore.NewWeighted(exclusive), storeLock: semaphore.NewWeighted(exclusive),
	}
	for _, v := range vars.All() {
		m.known[v] = true
	}
	for _, opt := range opts {
		if opt.set != nil {
			opt.set(m)
		}
	}
	if m.device != "" && m.device != "cpu" && m.device != "cuda" && !strings.HasPrefix(m.device, "cuda:") {
		return nil, fmt.Errorf("a master cannot be on %q: give cpu, cuda, or a GPU such as cuda:1", m.device)
	}
	m.lifetime, m.end = context.WithCancel(context.Background())
	return m, nil
}

// acquire takes some of one of the master's locks, unless ctx ends or the master is closed first.
func (m *Master) acquire(ctx context.Context, lock *semaphore.Weighted, weight int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !lock.TryAcquire(weight) {
		either, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(m.lifetime, cancel)()
		if lock.Acquire(either, weight) != nil {
			return cmp.Or(ctx.Err(), errMasterClosed)
		}
	}
	if m.lifetime.Err() != nil {
		lock.Release(weight)
		return errMasterClosed
	}
	return nil
}

// with calls f with some of a lock held.
func (m *Master) with(ctx context.Context, lock *semaphore.Weighted, weight int64, f func() error) error {
	if err := m.acquire(ctx, lock, weight); err != nil {
		return err
	}
	defer lock.Release(weight)
	return f()
}

// asWorker calls f for a worker, once nobody holds [Master.Lock].
func (m *Master) asWorker(ctx context.Context, weight int64, f func() error) error {
	return m.with(ctx, m.userLock, shared, func() error { return m.with(ctx, m.storeLock, weight, f) })
}

// Join makes an engine a worker. The first to join fills the master with its engine's values. Any later one waits for
// that, and its engine's values are replaced by the master's. The worker needs room for a second copy of them.
func (m *Master) Join(ctx context.Context, eng *kiln.Engine) (*Worker, error) {
	w := &Worker{master: m, eng: eng}
	err := m.asWorker(ctx, exclusive, func() (err error) {
		if m.workers[eng] != nil {
			return errors.New("the engine has joined this master already: each worker needs its own")
		}
		op := share.Take
		if m.store == nil {
			op = share.Give
		}
		w.port, err = m.connect(ctx, eng, op, true)
		if err == nil {
			m.workers[eng] = w
			m.count.Add(1)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

// connect opens a port and does its first op. If there is no store yet, that op fills one.
func (m *Master) connect(
	ctx context.Context, eng *kiln.Engine, op share.Op, references bool,
) (_ *share.Port, err error) {
	store := m.store
	if store == nil {
		store, err = m.newStore(ctx, eng)
		if err != nil {
			return nil, err
		}
	}
	port, err := store.Open(ctx, eng, references)
	if err == nil {
		err = port.Apply(ctx, op, nil)
		if err != nil {
			err = errors.Join(err, port.Close())
		}
	}
	switch {
	case m.store != nil:
	case err != nil:
		err = errors.Join(err, store.Close())
	default:
		m.store = store
		close(m.filled)
	}
	return port, err
}

func (m *Master) newStore(ctx context.Context, eng *kiln.Engine) (*share.Store, error) {
	if err := eng.Wait(ctx); err != nil {
		return nil, err
	}
	gpu := cmp.Or(m.device, eng.Device())
	if !strings.HasPrefix(gpu, "cuda") {
		gpu = ""
	}
	store, err := share.New(m.vars, gpu)
	if err != nil {
		return nil, fmt.Errorf("the master on %s: %w", cmp.Or(gpu, "cpu"), err)
	}
	return store, nil
}

// applyOnce does one op with an engine that is not a worker's.
func (m *Master) applyOnce(ctx context.Context, eng *kiln.Engine, op share.Op) error {
	port, err := m.connect(ctx, eng, op, false)
	if err != nil {
		return err
	}
	return port.Close()
}

// WaitFilled returns once the master has values.
func (m *Master) WaitFilled(ctx context.Context) error {
	select {
	case <-m.filled:
	case <-m.lifetime.Done():
	case <-ctx.Done():
		return ctx.Err()
	}
	if m.lifetime.Err() != nil {
		return errMasterClosed
	}
	return nil
}

// Workers returns the number of workers that have joined and not left.
func (m *Master) Workers() int { return int(m.count.Load()) }

// Lock waits for the exchanges under way, and holds back every Join, every method of a worker and every other Lock
// until unlock is called. Workers' engines go on running steps. The master's other methods still work, from any
// goroutine, so a [Master.Snapshot] and a [Master.Reset] can have no exchange between them.
func (m *Master) Lock(ctx context.Context) (unlock func(), err error) {
	if err := m.acquire(ctx, m.userLock, exclusive); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { m.userLock.Release(exclusive) }), nil
}

// Snapshot gives an engine the master's values, with every exchange in them whole or not at all. If the engine is a
// worker's, that worker's change goes into the master first, so that it is not lost.
func (m *Master) Snapshot(ctx context.Context, eng *kiln.Engine) error {
	return m.with(ctx, m.storeLock, exclusive, func() error {
		if m.store == nil {
			return errors.New("the master has no values yet: no worker has joined")
		}
		if w := m.workers[eng]; w != nil {
			return w.port.Apply(ctx, share.Exchange, nil)
		}
		return m.applyOnce(ctx, eng, share.Take)
	})
}

// Reset gives the master and every worker's engine the values that an engine has, which may be a worker's. It is for
// loading a checkpoint or going back to a better model: the other workers' changes are dropped. It fills a master
// that has no values yet.
func (m *Master) Reset(ctx context.Context, eng *kiln.Engine) error {
	return m.with(ctx, m.storeLock, exclusive, func() (err error) {
		if w := m.workers[eng]; w != nil {
			err = w.port.Apply(ctx, share.Give, nil)
		} else {
			err = m.applyOnce(ctx, eng, share.Give)
		}
		if err != nil {
			return err
		}
		for other, w := range m.workers {
			if other != eng {
				err = errors.Join(err, w.port.Apply(context.WithoutCancel(ctx), share.Take, nil))
			}
		}
		return err
	})
}

// Close waits for the exchanges under way, and frees what the master and its workers hold. Engines keep their values
// and stay open. Calls that are waiting return an error. Closing again does nothing.
func (m *Master) Close() error {
	m.end()
	err := m.storeLock.Acquire(context.Background(), exclusive)
	if err != nil {
		return err
	}
	defer m.storeLock.Release(exclusive)
	for _, w := range m.workers {
		err = errors.Join(err, w.remove())
	}
	if m.store != nil {
		err = errors.Join(err, m.store.Close())
		m.store = nil
	}
	return err
}
