package gpu

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/nv/cublaslt"
	"github.com/kiln/kiln/internal/nv/cudnn"
	"github.com/kiln/kiln/internal/nv/kcache"
)

// launcher queues one step of a plan.
type launcher func(q *queue) error

// candidate is one way to run a step.
type candidate struct {
	launch    launcher
	scratch   int         // bytes, at the queue's scratch
	counters  int         // 32-bit words, at the queue's counters, that are zero before and after it runs
	functions []*function // which must compile

	by      string        // the name of its implementation
	saved   func() []byte // what that needs to make it again
	decided func(won bool)
	anew    bool // it is not the one that was saved, though it is the only one
}

func only(launch launcher) ([]*candidate, error) { return []*candidate{{launch: launch}}, nil }

// inTurn returns the candidate that runs others, one after another.
func inTurn(parts ...*candidate) *candidate {
	all := &candidate{launch: func(q *queue) error {
		for _, part := range parts {
			if err := part.launch(q); err != nil {
				return err
			}
			q.followsKernel = true
		}
		return nil
	}}
	for _, part := range parts {
		all.scratch, all.counters = max(all.scratch, part.scratch), max(all.counters, part.counters)
		all.functions = append(all.functions, part.functions...)
	}
	return all
}

func (c *candidate) compileError() error {
	for _, f := range c.functions {
		if f.err != nil {
			return f.err
		}
	}
	return nil
}

// apart names the candidate that runs a call and a kernel one after the other, rather than fused.
const apart = "apart"

// contest is the choice of how to run one step.
type contest struct {
	step   *compiler.Step
	fusion *compiler.Fusion // if the step is only offered

	key        *kcache.Key // once a timed implementation takes it; the same for steps that run alike
	candidates []*candidate
	recalled   bool     // they are what was chosen before
	declined   []string // implementations whose candidates have come to nothing
	reasons    error
	winner     *candidate // nil for a fusion that is better apart
	done       bool
}

// accept implements [compiler.Target.Accept].
func (b *builder) accept(fusions []compiler.Fusion) ([]bool, error) {
	contests := make([]*contest, len(fusions))
	for i := range fusions {
		contests[i] = &contest{step: fusions[i].Joined, fusion: &fusions[i]}
	}
	err := b.decide(contests)
	accepted := make([]bool, len(fusions))
	for i, c := range contests {
		accepted[i] = c.winner != nil
	}
	return accepted, err
}

// decide finds the winners, in rounds: all the kernels of one round compile side by side. A step waits for the next
// round if another like it is being tuned, or if its candidates did not compile.
func (b *builder) decide(contests []*contest) error {
	for contests = slices.Clone(contests); len(contests) > 0; {
		tuning := map[kcache.Key]bool{}
		for _, c := range contests {
			if err := cmp.Or(b.ctx.Err(), b.gather(c, tuning)); err != nil {
				return err
			}
		}
		for _, c := range contests {
			if err := cmp.Or(b.ctx.Err(), b.pick(c)); err != nil {
				return err
			}
		}
		contests = slices.DeleteFunc(contests, func(c *contest) bool { return c.done })
	}
	return nil
}

// gather asks the implementations for a step's candidates. If the choice has been made before, it asks for that one.
func (b *builder) gather(c *contest, tuning map[kcache.Key]bool) error {
	var by, saved []byte
	for _, im := range implementations() {
		if im.untimed && c.candidates != nil {
			break
		}
		guessing := c.fusion != nil && !im.untimed && b.opts.Tuning != backend.Measured
		if guessing || slices.Contains(c.declined, im.name) || !im.takes(b, c.step) {
			continue
		}
		if !im.untimed && c.key == nil {
			key := b.keyOf(c.step)
			if tuning[key] && preferred.Load() == nil {
				return nil
			}
			by, saved, _ = bytes.Cut(b.recall(key), []byte{0})
			c.key, tuning[key] = &key, len(by) == 0
		}
		if len(by) > 0 && string(by) != im.name {
			continue
		}
		candidates, err := im.candidates(b, c.step, saved)
		c.reasons = errors.Join(c.reasons, err)
		for _, candidate := range candidates {
			candidate.by, c.candidates = im.name, append(c.candidates, candidate)
		}
		if im.untimed && c.candidates != nil {
			break
		}
	}
	switch {
	case c.candidates != nil:
		c.recalled = len(by) > 0 && len(c.candidates) == 1 && !c.candidates[0].anew
		if c.fusion != nil && c.key != nil && !c.recalled {
			b.compileApart(c.fusion)
		}
	case len(by) > 0 && (string(by) != apart || c.fusion == nil): // and it has nothing now, so start afresh
		return b.gather(c, tuning)
	case c.fusion != nil:
		c.done = true
	default:
		return fmt.Errorf("%s: %s: %w", c.step.Pos(), c.step.Name(), c.reasons)
	}
	return nil
}

// pick finds the fastest of the candidates that compile.
func (b *builder) pick(c *contest) error {
	all := c.candidates
	c.candidates = nil
	var sound []*candidate
	for _, candidate := range all {
		b.load(candidate.functions)
		if err := candidate.compileError(); err != nil {
			b.device.logger.Debug("a kernel does not compile", "implementation", candidate.by, "error", err)
			c.declined, c.reasons = append(c.declined, candidate.by), errors.Join(c.reasons, err)
		} else {
			sound = append(sound, candidate)
		}
	}
	if sound == nil {
		return nil
	}
	c.winner = preferred.Load().among(sound)
	if c.winner != nil {
		c.done = true
		return nil
	}
	timed := sound[0].saved != nil && !c.recalled
	steps := []*compiler.Step{c.step}
	if c.fusion != nil && timed {
		unfused, err := b.unfused(c.fusion)
		if err != nil {
			return err
		}
		sound, steps = append([]*candidate{unfused}, sound...), append(steps, c.fusion.Call, c.fusion.Kernel)
	}
	best, measured := 0, len(sound) == 1
	if !measured && b.opts.Tuning == backend.Measured {
		var refusal error
		best, measured, refusal = b.fastest(steps, sound)
		if refusal != nil { // every candidate was accepted, and then would not run
			for _, candidate := range sound {
				c.declined = append(c.declined, candidate.by)
			}
			c.reasons = errors.Join(c.reasons, refusal)
			return nil
		}
	}
	for _, candidate := range all {
		if candidate.decided != nil {
			candidate.decided(candidate == sound[best])
		}
	}
	if timed {
		b.choices[*c.key] = slices.Concat([]byte(sound[best].by), []byte{0}, sound[best].saved())
		if measured {
			kcache.Default().Put(*c.key, b.choices[*c.key])
		}
	}
	c.done = true
	if sound[best].by != apart {
		c.winner = sound[best]
	}
	return nil
}

// compileApart starts to compile our kernels for [builder.unfused], which would otherwise wait for each in turn.
func (b *builder) compileApart(f *compiler.Fusion) {
	b.kernels(f.Kernel.Kernels)
	for _, im := range implementations() {
		if im.epilogue && im.takes(b, f.Call) && len(b.recall(b.keyOf(f.Call))) == 0 {
			_, _ = im.candidates(b, f.Call, nil) // it is asked again
		}
	}
}

// unfused returns the best way to run a fusion's call and kernel one after the other.
func (b *builder) unfused(f *compiler.Fusion) (*candidate, error) {
	call := &contest{step: f.Call}
	kernel := b.kernels(f.Kernel.Kernels)
	if err := b.decide([]*contest{call}); err != nil {
		return nil, err
	}
	b.load(kernel.functions)
	both := inTurn(call.winner, kernel)
	if f.Joined.Prologue != nil {
		both = inTurn(kernel, call.winner)
	}
	both.by, both.saved = apart, func() []byte { return nil }
	return both, both.compileError()
}

// recall returns what was chosen under a key, in this compile or an earlier one: the name of an implementation, a
// zero, and what that saved.
func (b *builder) recall(key kcache.Key) []byte {
	if _, known := b.choices[key]; !known {
		b.choices[key], _ = kcache.Default().Get(key)
	}
	return b.choices[key]
}

// keyOf describes all that the speed of a step's candidates depends on.
func (b *builder) keyOf(s *compiler.Step) kcache.Key {
	blas, _ := cublaslt.Version()
	dnn := 0
	if _, isProduct := compiler.ProductClaim(s.Call); !isProduct {
		dnn, _ = cudnn.Version()
	}
	text := fmt.Appendf(nil, "%#v %v %v", s.Call.Attr, s.Call.Precision, s.ResultInRegisters)
	for _, o := range slices.Concat(s.In, s.Out) {
		isWeight := o.Buffer.Storage.Place == loop.Variable && !s.Writes(o.Buffer)
		text = fmt.Append(text, o.Buffer.DType, o.Shape, o.Strides, alignment(o), isWeight)
	}
	for _, k := range []*loop.Kernel{s.Prologue, s.Epilogue} {
		text = append(text, ';')
		if k != nil {
			alike := *k // layers differ in the streams of their dropout
			alike.Code = slices.Clone(k.Code)
			for i := range alike.Code {
				alike.Code[i].Stream = 0
			}
			code := codegen.Generate([]*loop.Kernel{&alike}, b.codeTarget())
			text = fmt.Append(text, code.Source,
				slices.Index(code.Buffers, s.In[0].Buffer), slices.Index(code.Buffers, s.Out[0].Buffer))
		}
	}
	settings := fmt.Sprint(blas, dnn, b.opts.Tuning, b.opts.Workspace, b.opts.Unfused, b.exchanges, codegen.Version())
	return kcache.NewKey("choice", settings, b.device.info.Name, string(text))
}

type preference struct {
	by    string
	index int
}

var preferred atomic.Pointer[preference]

// Prefer is for tests. Until undo is called, an implementation's candidate at an index, or else its last, wins wherever
// it has any, and no choice is kept.
func Prefer(implementation string, index int) (undo func()) {
	preferred.Store(&preference{implementation, index})
	return func() { preferred.Store(nil) }
}

// among returns the preferred one of some candidates, or nil.
func (p *preference) among(candidates []*candidate) *candidate {
	own := slices.DeleteFunc(slices.Clone(candidates), func(c *candidate) bool { return p == nil || c.by != p.by })
	if len(own) == 0 {
		return nil
	}
	return own[min(p.index, len(own)-1)]
}
