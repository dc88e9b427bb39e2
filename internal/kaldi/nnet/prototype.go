package nnet

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

const (
	beginPrototype = "<NnetProto>"
	endPrototype   = "</NnetProto>"
)

func fields(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return strings.ContainsRune(kio.Spaces, r) })
}

// prototype makes a component from each line.
func (l *loader) prototype(r *kio.Reader) (*Network, error) {
	n := &Network{}
	for number := 1; ; number++ {
		text, err := r.Line()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = l.ctx.Err()
		}
		words := slices.DeleteFunc(fields(string(text)), func(w string) bool {
			return w == beginPrototype || w == endPrototype
		})
		if err == nil && len(words) > 0 {
			err = l.extend(n, words)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	if len(n.Components) == 0 {
		return nil, errors.New("the prototype has no components")
	}
	return n, nil
}

func (l *loader) extend(n *Network, words []string) error {
	k := kindOf(words[0])
	if k == nil {
		return unknownType(words[0])
	}
	c := k.defaults
	if err := newLine(l, words[1:]).component(k, &c, n); err != nil {
		return inComponent(len(n.Components), c.Type, err)
	}
	n.Components = append(n.Components, &c)
	return nil
}

// component makes c, to follow n.
func (l *line) component(k *kind, c *Component, n *Network) error {
	if !l.scalar("InputDim", &c.In) || !l.scalar("OutputDim", &c.Out) {
		l.fail(errors.New("it needs an <InputDim> and an <OutputDim>"))
	}
	l.fail(n.checkFit(c))
	if !l.spend(componentCost) {
		return l.err
	}
	var params []field
	var fills []fill
	for _, f := range k.layout {
		if f.setting != "" {
			l.scalar(f.setting, c.setting(f.setting))
		}
		if f.param != "" {
			params, fills = append(params, f), append(fills, f.start(l))
		}
	}
	if k.build != nil {
		k.build(l, c)
	}
	if err := l.finish(); err != nil {
		return err
	}
	if err := k.checkSettings(c); err != nil {
		return err
	}
	for _, f := range params {
		shape := f.shape(c)
		if !l.spend(size(shape)) {
			return l.err
		}
		c.Params = append(c.Params, Param{f.param, shape, make([]float32, size(shape))})
	}
	for _, last := range []bool{false, true} {
		for i, f := range params {
			if f.last == last {
				fills[i](&c.Params[i])
			}
		}
	}
	l.fail(k.checkParams(c))
	return l.err
}

func buildStats(l *line, c *Component) {
	if n := size([]int{c.Out, c.In}); l.spend(2 * n) {
		c.Stats = make([]float64, n)
	}
}

// buildFramePooling places each pool relative to the central frame. A negative size makes it reach backwards.
func buildFramePooling(l *line, c *Component) {
	centres, sizes := l.ints("CentralOffset"), l.ints("PoolSize")
	var given []float32
	l.parse("PoolWeight", func(r *kio.Reader) error { return kio.ReadVector(r, &given) })
	if len(centres) == 0 || len(centres) != len(sizes) || c.FeatureDim < 1 {
		l.fail(errors.New(
			"it needs a <FeatureDim>, and a <CentralOffset> and a <PoolSize> that are lists of one length"))
		return
	}
	central, total := int32((c.In/c.FeatureDim-1)/2), 0
	for i, signed := range sizes {
		frames := max(int64(signed), -int64(signed))
		if !l.spend(frames) {
			return
		}
		weights := slices.Repeat([]float32{float32(1 / float64(frames))}, int(frames))
		copy(weights, given[min(total, len(given)):])
		total += len(weights)
		c.Offsets = append(c.Offsets, central+centres[i]+min(0, signed+1))
		c.Params = append(c.Params, Param{poolName(i), []int{len(weights)}, weights})
	}
	if len(given) > 0 && len(given) != total {
		l.fail(fmt.Errorf("<PoolWeight> has %d values, but the pools have %d frames", len(given), total))
	}
}
