package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/kiln/kiln/internal/format/profile"
	"github.com/kiln/kiln/internal/nv/driver"
)

// Profile is the GPU's time for each kernel, copy, fill, product, graph and callback that a context queued, with
// the line that queued it. A graph counts as a whole. Timing adds some microseconds to each.
type Profile struct {
	ctx      *Context
	recorder profile.Recorder

	mu      sync.Mutex
	pending []timing
	stopped bool

	// The driver gives times as float32 milliseconds, which grow coarse within seconds. So each is measured
	// from a recent event, whose own time is known.
	base     driver.Event
	baseTime time.Duration
}

// A timing is a span that the GPU may not have reached yet.
type timing struct {
	span       profile.Span
	start, end driver.Event
}

// StartProfile times all that the context queues until [Profile.Stop]. A context has one profile at a time.
func (c *Context) StartProfile() (p *Profile, err error) {
	err = c.run("StartProfile", func(*call) error {
		base, err := recordTime(c.stream)
		if err != nil {
			return err
		}
		started := &Profile{ctx: c, base: base}
		if err := base.Synchronize(); err != nil {
			return cmp.Or(err, base.Destroy())
		}
		installed := c.profile.CompareAndSwap(nil, started)
		if !installed {
			return cmp.Or(errors.New("the context is being profiled already"), base.Destroy())
		}
		p = started
		return nil
	})
	return p, err
}

// Stop waits for the timed work and ends the profile, as closing the context also does.
func (p *Profile) Stop() error {
	if p == nil {
		return errors.New("cuda: Stop: the profile is nil")
	}
	return p.ctx.runEvenIfFaulted("Stop", func(*call) error {
		wasRunning := p.ctx.profile.CompareAndSwap(p, nil)
		if !wasRunning {
			return closedError("profile")
		}
		return p.finish()
	})
}

// WriteTable writes the calls, time and share of each op and line, the longest first. Call it after Stop.
func (p *Profile) WriteTable(w io.Writer) error { return p.spans().WriteTable(w) }

// WriteTrace writes a timeline of each stream, as JSON that Perfetto opens. Call it after Stop.
func (p *Profile) WriteTrace(w io.Writer) error { return p.spans().WriteTrace(w) }

func (p *Profile) spans() *profile.Recorder {
	if p == nil {
		return nil
	}
	return &p.recorder
}

// timed runs queue, which queues work on s, and times that work if there is a profile.
func (k *call) timed(s *Stream, name string, queue func() error) error {
	p := k.c.profile.Load()
	if p == nil || s.capture != nil {
		return queue()
	}
	t := timing{span: profile.Span{Name: name, Pos: caller(),
		Track: fmt.Sprintf("%s stream %d", k.c.device.ID(), s.number)}}
	var err error
	t.start, err = recordTime(s)
	if err != nil {
		return err
	}
	err = queue()
	if err == nil {
		t.end, err = recordTime(s)
	}
	if err != nil {
		return cmp.Or(err, t.start.Destroy())
	}
	return relaxed(func() error { return p.add(t) })
}

// recordTime returns a new timing event, recorded on s.
func recordTime(s *Stream) (driver.Event, error) {
	e, err := driver.NewEvent(true)
	if err != nil {
		return 0, err
	}
	if err := e.Record(s.handle); err != nil {
		return 0, cmp.Or(err, e.Destroy())
	}
	return e, nil
}

func (p *Profile) add(t timing) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return cmp.Or(t.start.Destroy(), t.end.Destroy())
	}
	p.pending = append(p.pending, t)
	const batch = 256
	for len(p.pending) > batch {
		if done, err := p.pending[0].end.Query(); !done {
			return err
		}
		if err := p.collectLocked(); err != nil {
			return err
		}
	}
	return nil
}

// collectLocked waits for the oldest timing and records it.
func (p *Profile) collectLocked() error {
	t := p.pending[0]
	p.pending = p.pending[1:]
	waitErr := t.end.Synchronize()
	offset, startErr := t.start.Since(p.base)
	duration, endErr := t.end.Since(t.start)
	err := cmp.Or(waitErr, startErr, endErr)
	if err == nil {
		t.span.Start, t.span.Duration = p.baseTime+offset, duration
		p.recorder.Add(t.span)
		if offset > 100*time.Millisecond {
			p.base, t.start, p.baseTime = t.start, p.base, t.span.Start
		}
	}
	return cmp.Or(err, t.start.Destroy(), t.end.Destroy())
}

func (p *Profile) finish() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	for len(p.pending) > 0 {
		err = cmp.Or(err, p.collectLocked())
	}
	return cmp.Or(err, p.base.Destroy())
}

// caller returns the file and line that called into the package. It goes by folder, since a function that was
// inlined takes its caller's name.
func caller() string {
	var pcs [32]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(1, pcs[:])])
	f, more := frames.Next()
	own := path.Dir(f.File)
	bindings := path.Join(own, "../internal/nv/driver")
	for more {
		f, more = frames.Next()
		if dir := path.Dir(f.File); dir != own && dir != bindings || strings.HasSuffix(f.File, "_test.go") {
			return fmt.Sprintf("%s:%d", path.Base(f.File), f.Line)
		}
	}
	return ""
}
