package cudnn

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// A choice is an engine, by its number for one graph, and the values of its knobs.
type choice struct {
	Engine int64
	Knobs  []knob
}

type knob struct {
	Type  int32
	Value int64
}

func (c choice) String() string {
	s := fmt.Sprint("engine ", c.Engine)
	for _, k := range c.Knobs {
		s += fmt.Sprintf(" k%d=%d", k.Type, k.Value)
	}
	return s
}

// A header describes a saved plan. The bytes are a SHA-256 of the rest, the header as a line of JSON, and
// then, for a plan with compiled kernels, the library's own form of it.
type header struct {
	Key      string
	Choice   choice
	Compiled bool
}

func savedKey(op Operation, g *graph, version int) string {
	h := sha256.New()
	fmt.Fprintf(h, "%d %#v %d %d", version, op, g.tensors, len(g.nodes))
	for _, b := range g.bindings {
		fmt.Fprintf(h, " %d %q", b.id, b.name)
	}
	return fmt.Sprintf("%x", h.Sum(nil))
}

// MarshalBinary returns what [Restore] needs: a few hundred bytes, and the compiled kernels if there are any.
// They hold for the same operation, [Version] and model of GPU.
func (p *Plan) MarshalBinary() ([]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.graph == nil {
		return nil, errDestroyed
	}
	data, err := json.Marshal(header{p.key, p.choice, p.compiled})
	if err != nil {
		return nil, err
	}
	data = append(data, '\n')
	if p.compiled {
		var s scope // An engine that cannot save its kernels compiles them again.
		data = append(data, list(&s, p.desc, planJSON, make([]byte, count(&s, p.desc, planJSON)))...)
	}
	sum := sha256.Sum256(data)
	return slices.Concat(sum[:], data), nil
}

// Restore returns the plan for op that [Plan.MarshalBinary] saved, without a search and as a rule without
// compiling. It refuses bytes that are damaged, or of another operation or version; keeping those of
// different models of GPU apart is up to the caller. After any error, use [Plans].
func Restore(h Handle, op Operation, data []byte) (p *Plan, err error) {
	err = withGraph(op, func(g *graph, key string) error {
		if len(data) < sha256.Size || sha256.Sum256(data[sha256.Size:]) != [sha256.Size]byte(data) {
			return errors.New("the saved plan is damaged")
		}
		line, kernels, _ := bytes.Cut(data[sha256.Size:], []byte("\n"))
		var saved header
		if err := json.Unmarshal(line, &saved); err != nil || saved.Key != key {
			return errors.New("the saved plan is of another operation or version of cuDNN")
		}
		p = &Plan{op: op, key: key, choice: saved.Choice, compiled: saved.Compiled}
		var loading error
		if len(kernels) > 0 {
			loading = p.finish(g, planJSON.is(kernels...), planHandle.is(h))
			if loading == nil {
				return nil
			}
			p.scope = scope{}
		}
		if err := p.rebuild(h, g); err != nil {
			return errors.Join(loading, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// rebuild makes the plan from its engine's number and knobs.
func (p *Plan) rebuild(h Handle, g *graph) error {
	whole := g.finalize(h)
	if g.err != nil {
		return g.err
	}
	s := &p.scope
	settings := []setting{configEngine.is(s.build(kindEngine, engineGraph.is(whole), engineIndex.is(p.choice.Engine)))}
	var knobs []descriptor
	for _, k := range p.choice.Knobs {
		knobs = append(knobs, s.build(kindKnob, knobType.is(k.Type), knobValue.is(k.Value)))
	}
	if len(knobs) > 0 {
		settings = append(settings, configKnobs.is(knobs...))
	}
	return p.finish(g, planHandle.is(h), planConfig.is(s.build(kindConfig, settings...)))
}
