package cuda

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/internal/nv/claim"
	"github.com/kiln/kiln/internal/nv/driver"
)

// Context is one use of a GPU: a claim on it, a memory pool, a seed, and what has been made there.
// Contexts on one GPU share the driver's primary context, with each other and with other libraries.
type Context struct {
	device Device
	handle driver.Context
	claim  *claim.Claim
	seed   uint64
	stream *Stream

	launched atomic.Pointer[Kernel] // the last kernel launched, for the message about a fault
	profile  atomic.Pointer[Profile]
	kernels  sync.Map // *Kernel to *function
	libs     libraries

	mu         sync.Mutex
	refs       int // 0 once closed
	calls      int // in progress
	serial     int
	streams    int // made so far, outside captures
	live       map[*resource]struct{}
	pool       pool
	orderEvent driver.Event     // reused by orderLocked
	staging    []*stagingBuffer // idle ones
}

// An Option configures the context that [Open] returns.
type Option struct{ set func(*options) }

type options struct {
	seed    uint64
	limit   int64
	logger  *slog.Logger
	require func(Device) error
}

// Seed sets where the context's random numbers start. The default is 0.
func Seed(seed uint64) Option { return Option{func(o *options) { o.seed = seed }} }

// MemoryLimit bounds the bytes that the context's pool takes from the GPU. The default, 0, is no bound.
func MemoryLimit(bytes int64) Option { return Option{func(o *options) { o.limit = bytes }} }

// Logger sets where Open says which GPU it took. The default is [slog.Default]; nil is nowhere.
func Logger(l *slog.Logger) Option {
	return Option{func(o *options) { o.logger = cmp.Or(l, slog.New(slog.DiscardHandler)) }}
}

// Require has Open pass over each GPU for which check returns an error, before it claims or opens any.
// The device's free memory and claims are not set yet.
func Require(check func(Device) error) Option { return Option{func(o *options) { o.require = check }} }

// apply returns the settings with the options applied. A zero option does nothing.
func apply[O ~struct{ set func(*T) }, T any](settings T, opts []O) T {
	for _, opt := range opts {
		if set := struct{ set func(*T) }(opt).set; set != nil {
			set(&settings)
		}
	}
	return settings
}

func newContext(d Device, o options) (*Context, error) {
	handle, err := d.handle.Retain()
	if err != nil {
		return nil, err
	}
	c := &Context{device: d, handle: handle, seed: o.seed, refs: 1, live: map[*resource]struct{}{}}
	c.pool, c.libs.sharedDNN = newPool(o.limit), joinHandlePool(d.handle)
	err = c.enter(true, func(k *call) (err error) {
		c.device.FreeMemory, _, err = driver.MemoryInfo()
		if err != nil {
			return err
		}
		c.orderEvent, err = driver.NewEvent(false)
		if err != nil {
			return err
		}
		c.stream, err = k.newStream(nil, nil)
		return err
	})
	if err != nil {
		_ = c.Close() // the first error says more
		return nil, err
	}
	return c, nil
}

// Device describes the context's GPU as it was when the context was opened.
func (c *Context) Device() Device {
	if c == nil {
		return Device{}
	}
	d := c.device
	d.Claims = slices.Clone(d.Claims)
	return d
}

// Stream returns the stream that the context starts with. It lasts as long as the context.
func (c *Context) Stream() *Stream {
	if c == nil {
		return nil
	}
	return c.stream
}

// Memory returns the GPU's free and total bytes now. What a pool keeps for reuse is not free.
func (c *Context) Memory() (free, total int64, err error) {
	err = c.run("Memory", func(*call) error {
		free, total, err = driver.MemoryInfo()
		return err
	})
	return free, total, err
}

// Retain adds a reference, so that it takes one more Close to release the context.
func (c *Context) Retain() error {
	return c.runEvenIfFaulted("Retain", func(*call) error { return c.count(+1) })
}

// Close drops a reference. The last one waits for queued work, releases all that the context owns and ends its
// claim. If calls on the context, or captures anywhere, are in progress, that happens when they end.
func (c *Context) Close() error {
	return c.runEvenIfFaulted("Close", func(*call) error { return c.count(-1) })
}

func (c *Context) count(change int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refs == 0 {
		return closedError("context")
	}
	c.refs += change
	return nil
}

// shutDown runs once, when the context is closed and no call is left.
func (c *Context) shutDown() error {
	err := c.onThread(true, func(k *call) (err error) {
		p := c.profile.Swap(nil)
		if p != nil {
			err = p.finish()
		}
		// The newest first, so that the context's own stream, which takes over the others' memory, goes last.
		newestFirst := func(a, b *resource) int { return b.serial - a.serial }
		for _, r := range slices.SortedFunc(maps.Keys(c.live), newestFirst) {
			if _, ok := c.live[r]; ok { // releasing a graph may have released it
				delete(c.live, r)
				r.closed, r.holds = true, -1 // no drop can release it again
				err = cmp.Or(err, r.owner.release(k))
			}
		}
		return err
	})
	return cmp.Or(err, betweenCaptures(c.releaseDevice))
}

// releaseDevice does the part of shutting down that may wait for the whole device.
func (c *Context) releaseDevice() error {
	err := c.onThread(true, func(*call) error {
		err := c.libs.destroy()
		for _, f := range c.kernels.Range {
			err = cmp.Or(err, f.(*function).module.Unload())
		}
		c.kernels.Clear()
		for _, st := range c.staging {
			err = cmp.Or(err, st.destroy())
		}
		if c.orderEvent != 0 {
			err = cmp.Or(err, c.orderEvent.Destroy())
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		return cmp.Or(err, c.pool.destroy(), c.libs.sharedDNN.leave(c.libs.idleDNN))
	})
	err = cmp.Or(err, c.device.handle.Release())
	if c.claim != nil {
		c.claim.Release()
	}
	return err
}

// orderLocked makes later work on s wait until the work now queued on first is done.
func (c *Context) orderLocked(first, s *Stream) error {
	if first == s || first.released {
		return nil
	}
	if err := c.orderEvent.Record(first.handle); err != nil {
		return err
	}
	return s.handle.WaitEvent(c.orderEvent)
}
