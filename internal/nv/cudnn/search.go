package cudnn

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/dynlib"
)

// Operation is a [Conv] or an [Attention].
type Operation interface {
	fmt.Stringer

	// describe adds the operation's tensors and nodes to g, as that version of cuDNN needs them.
	describe(g *graph, version int) error
	policy() policy
}

// A policy says which engines an operation takes.
type policy struct {
	excludedNotes []constant // numerical notes
	maxWorkspace  int64
	precompiled   bool // an engine that compiles its kernels is the last resort
}

// Plans returns from 1 to n ways to run op, the likely fastest first. If there is none, the error wraps
// [ErrNoEngine] and gives the reasons.
//
// A plan for attention compiles its kernels, which takes a second or two. A convolution without groups gets such
// a plan, and then just one, only if there is no other.
func Plans(h Handle, op Operation, n int) (plans []*Plan, err error) {
	err = withGraph(op, func(g *graph, key string) error {
		s := search{handle: h, op: op, policy: op.policy(), graph: g, key: key, tried: map[string]bool{}}
		defer s.configs.close()
		err := s.run(max(n, 1))
		plans = s.plans
		return err
	})
	return plans, err
}

// Probe returns the error that [Plans] is likely to, without compiling a kernel.
func Probe(h Handle, op Operation) error {
	return withGraph(op, func(g *graph, key string) error {
		s := search{handle: h, op: op, policy: op.policy(), graph: g, key: key, tried: map[string]bool{}, probing: true}
		defer s.configs.close()
		err := s.run(1)
		for _, p := range s.plans {
			p.Destroy()
		}
		return err
	})
}

// withGraph describes op to the library and calls use, which may build plans. The key stands for all that
// a saved plan depends on, but for the GPU.
func withGraph(op Operation, use func(g *graph, key string) error) error {
	version, err := Version()
	if err != nil {
		return err
	}
	if op == nil {
		return errors.New("the operation is nil")
	}
	g := new(graph)
	g.users.Add(1)
	defer g.release()
	dynlib.KeepSignals(func() {
		err = driver.Relaxed(func() error {
			if err := op.describe(g, version); err != nil {
				return err
			}
			return use(g, savedKey(op, g, version))
		})
	})
	if declined(err) {
		return fmt.Errorf("%v: %w: %w", op, ErrNoEngine, err)
	} else if err != nil {
		return fmt.Errorf("%v: %w", op, err)
	}
	return nil
}

// A search turns the heuristics' suggestions into plans.
type search struct {
	policy
	handle  Handle
	op      Operation
	graph   *graph
	key     string
	probing bool // an engine that would compile kernels is assumed to work

	configs      scope
	tried        map[string]bool // the heuristics repeat each other
	plans        []*Plan
	reasons      []string // why suggestions gave no plan
	firstFailure error    // the first failure that was not a refusal
}

// A candidate is an engine with its knobs set.
type candidate struct {
	config descriptor
	choice
	numerics []int32
	compiled bool
}

func (s *search) run(n int) error {
	whole := s.graph.finalize(s.handle)
	if s.graph.err != nil {
		return s.graph.err
	}
	var slow []candidate
	for _, mode := range []constant{modeA, modeFallback} {
		for _, config := range s.suggest(whole, mode) {
			c, ok := s.accept(config)
			if ok && c.compiled && s.probing {
				return nil
			}
			if ok && c.compiled && s.precompiled {
				slow = append(slow, c)
			} else if ok {
				s.try(c)
			}
			if len(s.plans) == n {
				return nil
			}
		}
	}
	for _, c := range slow {
		if len(s.plans) == 0 {
			s.try(c)
		}
	}
	if len(s.plans) > 0 {
		return nil
	}
	const shown = 12
	if more := len(s.reasons) - shown; more > 0 {
		s.reasons = append(s.reasons[:shown], fmt.Sprintf("and %d more", more))
	}
	if s.firstFailure != nil {
		return fmt.Errorf("%w: %s; the first failure: %w", ErrNoEngine, strings.Join(s.reasons, "; "), s.firstFailure)
	}
	return noEngine("%s", strings.Join(s.reasons, "; "))
}

// reject notes why a suggestion, or a heuristic, gave no plan.
func (s *search) reject(who string, why error) {
	var status Status
	if s.firstFailure == nil && errors.As(why, &status) && !declined(why) {
		s.firstFailure = fmt.Errorf("%s: %w", who, why)
	} else if reason := who + ": " + why.Error(); !slices.Contains(s.reasons, reason) {
		s.reasons = append(s.reasons, reason)
	}
}

// suggest returns the configurations that one heuristic offers, the best first.
func (s *search) suggest(whole descriptor, mode constant) []descriptor {
	var own scope
	heuristic := own.build(kindHeuristic, heuristicGraph.is(whole), heuristicMode.is(mode.value))
	configs := list(&own, heuristic, heuristicResults,
		own.createMany(kindConfig, count(&own, heuristic, heuristicResults)))
	s.configs.owned = append(s.configs.owned, own.owned...)
	if own.err != nil {
		s.reject(mode.name, own.err)
	} else if len(configs) == 0 {
		s.reject(mode.name, errors.New(strings.TrimSpace("no suggestion "+lastError())))
	}
	return configs
}

// accept reads a configuration, and reports whether it is new and the policy allows it.
func (s *search) accept(config descriptor) (c candidate, ok bool) {
	c, err := inspect(config)
	if err != nil {
		s.reject("a suggestion", err)
		return c, false
	}
	if s.tried[c.String()] {
		return c, false
	}
	s.tried[c.String()] = true
	for _, note := range s.excludedNotes {
		if slices.Contains(c.numerics, note.value) {
			s.reject(fmt.Sprint("engine ", c.Engine), errors.New("it has "+note.name))
			return c, false
		}
	}
	return c, true
}

func inspect(config descriptor) (candidate, error) {
	const maxNotes = 32
	var s scope
	defer s.close()
	engine := s.create(kindEngine)
	list(&s, config, configEngine, []descriptor{engine})
	c := candidate{
		config:   config,
		choice:   choice{Engine: get(&s, engine, engineIndex)},
		numerics: list(&s, engine, engineNumerics, make([]int32, maxNotes)),
		compiled: slices.Contains(list(&s, engine, engineBehavior, make([]int32, maxNotes)), noteCompiled.value),
	}
	const maxKnobs = 32
	for _, k := range list(&s, config, configKnobs, s.createMany(kindKnob, maxKnobs)) {
		c.Knobs = append(c.Knobs, knob{get(&s, k, knobType), get(&s, k, knobValue)})
	}
	return c, s.err
}

// try adds the candidate's plan, if it builds and its workspace is within the limit.
func (s *search) try(c candidate) {
	p := &Plan{op: s.op, key: s.key, choice: c.choice, compiled: c.compiled}
	p.scope.take(&s.configs, c.config)
	if err := p.finish(s.graph, planHandle.is(s.handle), planConfig.is(c.config)); err != nil {
		s.reject(fmt.Sprint("engine ", c.Engine), err)
		return
	}
	s.plans = append(s.plans, p)
}
