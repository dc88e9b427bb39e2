package cuda

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/internal/nv/driver"
)

// Graph is captured work that one call replays. It holds every buffer that the work uses: until the graph is
// closed, their memory goes to nobody else, even if they are freed.
type Graph struct {
	resource
	ctx     *Context
	buffers []*allocation

	mu      sync.Mutex // the driver's graphs are not safe from many threads
	exec    driver.GraphExec
	streams []*Stream // those that it has run on, which its buffers have recorded as users
}

// A capture is a graph that is being recorded. The context's mutex guards it.
type capture struct {
	streams []*Stream // the origin, then the forks
	buffers []*allocation
	kept    map[*allocation]bool
}

func (rec *capture) holdLocked(a *allocation) {
	if !rec.kept[a] {
		rec.kept[a] = true
		rec.buffers = append(rec.buffers, a)
		a.holds++
	}
}

// Capture calls record with a new stream, and returns the work queued on it as a graph; none of it runs yet.
// [Stream.Fork] makes branches, which events can tie together, and each kernel keeps its stream's priority.
// These streams are closed when record returns, and nothing can wait for them on the host. Other streams work
// as usual meanwhile.
//
// Scalar arguments are frozen into the graph. Buffers, pinned ones too, are read at each replay.
// An error from record is returned as it is.
func (c *Context) Capture(record func(s *Stream) error, opts ...StreamOption) (g *Graph, err error) {
	var recordErr error
	err = c.callback("Capture", record == nil, func(k *call) (err error) {
		rec := &capture{kept: map[*allocation]bool{}}
		origin, err := k.newStream(rec, opts)
		if err != nil {
			return err
		}
		var exec driver.GraphExec
		defer func() { // also if record panics
			k.closeStreams(rec)
			g = k.newGraph(exec, rec.buffers)
			if exec == 0 {
				err = cmp.Or(err, k.closeNow(&g.resource))
				g = nil
			}
		}()
		exec, err = k.capture(rec, func() error {
			recordErr = record(origin)
			return recordErr
		})
		return err
	})
	if recordErr != nil {
		return nil, recordErr
	}
	return g, err
}

func (k *call) capture(rec *capture, record func() error) (exec driver.GraphExec, err error) {
	origin := rec.streams[0]
	beginCapture()
	defer endCapture()
	if err := origin.handle.BeginCapture(); err != nil {
		return 0, err
	}
	recorded := false
	defer func() {
		k.c.mu.Lock()
		forks := rec.streams[1:]
		k.c.mu.Unlock()
		for _, fork := range forks {
			err = cmp.Or(err, order(fork, origin))
		}
		graph, endErr := origin.handle.EndCapture()
		err = cmp.Or(err, endErr)
		if err == nil && recorded {
			exec, err = graph.Instantiate()
		}
		if graph != 0 {
			err = cmp.Or(err, graph.Destroy())
		}
	}()
	err = record()
	recorded = true
	return 0, err
}

// closeStreams hands the capture's holds on its streams to the call.
func (k *call) closeStreams(rec *capture) {
	k.c.mu.Lock()
	defer k.c.mu.Unlock()
	for _, s := range rec.streams {
		s.closed = true
		k.held = append(k.held, &s.resource)
	}
}

func (k *call) newGraph(exec driver.GraphExec, buffers []*allocation) *Graph {
	g := &Graph{ctx: k.c, exec: exec, buffers: buffers}
	g.resource = resource{kind: "graph", owner: g}
	k.track(&g.resource)
	return g
}

// Launch queues a replay on s, a stream of the graph's context. Replays of one graph never overlap.
func (g *Graph) Launch(s *Stream) error {
	return s.run("Launch graph", func(k *call) error {
		if g == nil || g.ctx != s.ctx {
			return errors.New("the graph is not of the stream's context")
		}
		if s.capture != nil {
			return errCapturing
		}
		if err := k.hold(&g.resource); err != nil {
			return err
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		if !slices.Contains(g.streams, s) {
			if err := g.addStream(s); err != nil {
				return err
			}
		}
		return k.timed(s, "graph", func() error { return g.exec.Launch(s.handle) })
	})
}

func (g *Graph) addStream(s *Stream) error {
	g.ctx.mu.Lock()
	defer g.ctx.mu.Unlock()
	for _, a := range g.buffers {
		if err := a.addStreamLocked(s); err != nil {
			return err
		}
	}
	g.streams = append(slices.DeleteFunc(g.streams, func(s *Stream) bool { return s.released }), s)
	return nil
}

// Close releases the graph and its hold on its buffers. Replays that are queued still run.
func (g *Graph) Close() error {
	if g == nil {
		return errors.New("cuda: Close: the graph is nil")
	}
	return g.ctx.runEvenIfFaulted("Close", func(k *call) error { return k.close(&g.resource) })
}

func (g *Graph) release(k *call) (err error) {
	if g.exec != 0 {
		err = g.exec.Destroy()
	}
	held := make([]*resource, len(g.buffers))
	for i, a := range g.buffers {
		held[i] = &a.resource
	}
	return cmp.Or(err, k.drop(held))
}

// captures delays work that synchronizes a whole device until no capture is active, since it would invalidate one.
var captures struct {
	sync.Mutex
	active  atomic.Int32
	waiting []func() error
}

func beginCapture() {
	captures.Lock()
	defer captures.Unlock()
	captures.active.Add(1)
}

func endCapture() {
	captures.Lock()
	defer captures.Unlock()
	active := captures.active.Add(-1)
	if active == 0 {
		for _, fn := range captures.waiting {
			_ = fn() // its caller has returned, and a fault shows in every later call
		}
		captures.waiting = nil
	}
}

// betweenCaptures runs fn now if there is no capture, or else when the last one ends.
func betweenCaptures(fn func() error) error {
	captures.Lock()
	defer captures.Unlock()
	if captures.active.Load() > 0 {
		captures.waiting = append(captures.waiting, fn)
		return nil
	}
	return fn()
}
