package nnet

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// Check reports the first component that is not whole, holds a NaN or an infinity, or does not fit the one before it.
func (n *Network) Check() error { return n.check(0) }

func (n *Network) check(depth int) error {
	for i, c := range n.Components {
		if c == nil {
			return fmt.Errorf("component %d is nil", i+1)
		}
		for j, nested := range c.Nested {
			err := errTooDeep
			if nested == nil {
				err = errors.New("it is nil")
			} else if depth < maxDepth {
				err = nested.check(depth + 1)
			}
			if err != nil {
				return inComponent(i, c.Type, fmt.Errorf("nested network %d: %w", j+1, err))
			}
		}
		if err := (&Network{n.Components[:i]}).checkNext(c); err != nil {
			return inComponent(i, c.Type, err)
		}
	}
	return nil
}

func inComponent(i int, t Type, err error) error {
	return fmt.Errorf("component %d %s: %w", i+1, t.marker(), err)
}

// checkNext checks c as the component to follow n. Its nested networks are already checked.
func (n *Network) checkNext(c *Component) error {
	k := kindOf(c.Type.marker())
	if k == nil || k.defaults.Type != c.Type {
		return errors.New("nnet1 has no such type")
	}
	if err := n.checkFit(c); err != nil {
		return err
	}
	if err := k.checkSettings(c); err != nil {
		return err
	}
	return k.checkParams(c)
}

func (n *Network) checkFit(c *Component) error {
	if min(c.In, c.Out) < 1 || max(c.In, c.Out) > math.MaxInt32 {
		return fmt.Errorf("it has the impossible sizes %d in and %d out", c.In, c.Out)
	}
	if count := len(n.Components); count > 0 && n.OutputDim() != c.In {
		return fmt.Errorf("dimension mismatch: it takes %d inputs, but component %d %s before it gives %d",
			c.In, count, n.Components[count-1].Type.marker(), n.OutputDim())
	}
	return nil
}

func (k *kind) checkSettings(c *Component) error {
	for _, f := range k.layout {
		if f.setting == "" {
			continue
		}
		switch v := c.setting(f.setting).(type) {
		case *float32:
			if !finite(*v) {
				return fmt.Errorf("<%s> is %v", f.setting, *v)
			}
		case *int:
			if *v < 1 || *v > math.MaxInt32 {
				return fmt.Errorf("it needs a positive <%s>, and has %d", f.setting, *v)
			}
		}
	}
	if i := slices.IndexFunc(c.Nested, func(n *Network) bool { return len(n.Components) == 0 }); i >= 0 {
		return fmt.Errorf("nested network %d is empty", i+1)
	}
	if k.check == nil {
		return nil
	}
	return k.check(c)
}

func (k *kind) checkParams(c *Component) error {
	for _, f := range k.layout {
		if f.param == "" {
			continue
		}
		p := c.Param(f.param)
		if p == nil {
			return fmt.Errorf("it has no parameter %s", f.param)
		}
		if want := f.shape(c); !slices.Equal(p.Shape, want) {
			return fmt.Errorf("%s has the shape %v, but the component's sizes call for %v", p.Name, p.Shape, want)
		}
	}
	for _, p := range c.Params {
		if int64(len(p.Data)) != size(p.Shape) {
			return fmt.Errorf("%s has the shape %v, but %d values", p.Name, p.Shape, len(p.Data))
		}
		if err := checkFinite(p.Name, p.Data); err != nil {
			return err
		}
	}
	return nil
}

// size returns the number of values in a shape, and does not overflow.
func size(shape []int) int64 {
	n := 1.0
	for _, dim := range shape {
		n *= float64(dim)
	}
	return int64(min(n, 1<<53))
}

func finite[F kio.Real](x F) bool { return math.Abs(float64(x)) <= math.MaxFloat64 }

func checkFinite[F kio.Real](name string, values []F) error {
	for i, x := range values {
		if !finite(x) {
			return fmt.Errorf(
				"value %d of %s is %v; if training diverged, go back to an earlier model and lower the learning rate",
				i, name, x)
		}
	}
	return nil
}

func checkSameWidth(c *Component) error {
	if c.In != c.Out {
		return fmt.Errorf("it must have as many outputs as inputs, but has %d in and %d out", c.In, c.Out)
	}
	return nil
}

func checkSplice(c *Component) error {
	if want := int64(c.In) * int64(len(c.Offsets)); want != int64(c.Out) {
		return fmt.Errorf("%d frames of %d values make %d outputs, but it has %d", len(c.Offsets), c.In, want, c.Out)
	}
	return nil
}

func checkCopy(c *Component) error {
	if len(c.Columns) != c.Out {
		return fmt.Errorf("it lists %d columns for %d outputs", len(c.Columns), c.Out)
	}
	for _, col := range c.Columns {
		if col < 0 || int(col) >= c.In {
			return fmt.Errorf("it copies column %d, but its inputs are numbered 1 to %d", col+1, c.In)
		}
	}
	return nil
}

func checkBlocks(c *Component) error {
	var total int64
	for _, width := range c.BlockDims {
		total += int64(width)
	}
	if total != int64(c.Out) || slices.Min(c.BlockDims) < 1 {
		return fmt.Errorf("its <BlockDims> %v must be positive and add up to its %d outputs", c.BlockDims, c.Out)
	}
	return checkSameWidth(c)
}

func checkDropout(c *Component) error {
	if c.DropoutRate < 0 || c.DropoutRate >= 1 {
		return fmt.Errorf("<DropoutRate> must be at least 0 and under 1, and is %v", c.DropoutRate)
	}
	return checkSameWidth(c)
}

func checkPatches(c *Component) error {
	switch {
	case c.In%c.PatchStride != 0:
		return fmt.Errorf("<PatchStride> %d does not divide its %d inputs", c.PatchStride, c.In)
	case c.PatchDim > c.PatchStride || (c.PatchStride-c.PatchDim)%c.PatchStep != 0:
		return fmt.Errorf("patches of <PatchDim> %d every <PatchStep> %d do not end at <PatchStride> %d",
			c.PatchDim, c.PatchStep, c.PatchStride)
	case c.Out%patches(c) != 0:
		return fmt.Errorf("its %d patches do not divide its %d outputs", patches(c), c.Out)
	}
	return nil
}

func checkPools(c *Component) error {
	groups := c.In / c.PoolStride
	switch want := (1 + (groups-c.PoolSize)/c.PoolStep) * c.PoolStride; {
	case c.In%c.PoolStride != 0:
		return fmt.Errorf("<PoolStride> %d does not divide its %d inputs", c.PoolStride, c.In)
	case c.PoolSize > groups || (groups-c.PoolSize)%c.PoolStep != 0:
		return fmt.Errorf("pools of <PoolSize> %d every <PoolStep> %d do not end at the last of its %d patches",
			c.PoolSize, c.PoolStep, groups)
	case c.Out != want:
		return fmt.Errorf("its pools make %d outputs, but it has %d", want, c.Out)
	}
	return nil
}

func checkFramePools(c *Component) error {
	if c.In%c.FeatureDim != 0 || int64(c.Out) != int64(c.FeatureDim)*int64(len(c.Offsets)) {
		return fmt.Errorf("%d pools over frames of <FeatureDim> %d do not map %d to %d values",
			len(c.Offsets), c.FeatureDim, c.In, c.Out)
	}
	if len(c.Params) != len(c.Offsets) {
		return fmt.Errorf("it has %d pools but %d vectors of weights", len(c.Offsets), len(c.Params))
	}
	for i, first := range c.Offsets {
		p, frames := c.Params[i], c.In/c.FeatureDim
		if len(p.Shape) != 1 || len(p.Data) == 0 || first < 0 || len(p.Data) > frames-int(first) {
			return fmt.Errorf("pool %d takes %d frames from frame %d, but the input has frames 0 to %d",
				i+1, len(p.Data), first, frames-1)
		}
	}
	return nil
}

func checkCells(c *Component) error {
	if c.Type == BlstmProjected && c.Out%2 != 0 {
		return fmt.Errorf("its %d outputs cannot be shared by two directions", c.Out)
	}
	return nil
}

func checkUnits(c *Component) error {
	for _, units := range []string{c.VisibleType, c.HiddenType} {
		if units != Bernoulli && units != Gaussian {
			return fmt.Errorf("<VisibleType> and <HiddenType> must be %s or %s, and one is %.20q",
				Bernoulli, Gaussian, units)
		}
	}
	return nil
}

func checkStats(c *Component) error {
	if int64(len(c.Stats)) != size([]int{c.Out, c.In}) {
		return fmt.Errorf("it has %d statistics, but its sizes call for %d x %d", len(c.Stats), c.Out, c.In)
	}
	return checkFinite("the statistics", c.Stats)
}
