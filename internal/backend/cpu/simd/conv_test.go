package simd

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"
)

// conv2D describes a square convolution whose padding keeps the size at a stride of one.
func conv2D(batch, side, in, out, groups, kernel, stride int) Conv {
	pad := [3]int{0, kernel / 2, kernel / 2}
	return Conv{
		Batch: batch, InChannels: in, OutChannels: out, Groups: groups, PadBefore: pad, PadAfter: pad,
		In: [3]int{1, side, side}, Kernel: [3]int{1, kernel, kernel},
		Stride: [3]int{1, stride, stride}, Dilation: [3]int{1, 1, 1},
	}
}

func (c *Conv) lengths() (x, w, y int) {
	return c.Batch * volume(c.In) * c.InChannels,
		c.OutChannels * volume(c.Kernel) * c.InChannels / c.Groups,
		c.Batch * volume(c.Out()) * c.OutChannels
}

// referenceConv returns y, dx and dw, from the definition.
func referenceConv(c *Conv, x, w, dy []float32) [3][]float64 {
	y, dx, dw := make([]float64, len(dy)), make([]float64, len(x)), make([]float64, len(w))
	out, taps, groupIn, groupOut := c.Out(), volume(c.Kernel), c.InChannels/c.Groups, c.OutChannels/c.Groups
	for pixel := range c.Batch * volume(out) {
		for tap := range taps {
			input, inside := pixel/volume(out), true
			for axis, o := range unravel(pixel%volume(out), out) {
				i := o*c.Stride[axis] + unravel(tap, c.Kernel)[axis]*c.Dilation[axis] - c.PadBefore[axis]
				input, inside = input*c.In[axis]+i, inside && i >= 0 && i < c.In[axis]
			}
			for oc := 0; inside && oc < c.OutChannels; oc++ {
				xi, wi, yi := input*c.InChannels+oc/groupOut*groupIn, (oc*taps+tap)*groupIn, pixel*c.OutChannels+oc
				for ic := range groupIn {
					y[yi] += float64(x[xi+ic]) * float64(w[wi+ic])
					dx[xi+ic] += float64(dy[yi]) * float64(w[wi+ic])
					dw[wi+ic] += float64(dy[yi]) * float64(x[xi+ic])
				}
			}
		}
	}
	return [3][]float64{y, dx, dw}
}

// checkConv holds the three passes to float64 at every level, and to the same bits on every pool.
func checkConv(t fataler, pools []*Pool, c Conv) {
	t.Helper()
	r := newRand(1)
	nx, nw, ny := c.lengths()
	x, _ := guarded(random(r, nx), 1)
	w, _ := guarded(random(r, nw), 2)
	dy, _ := guarded(random(r, ny), 3)
	wants := referenceConv(&c, x, w, dy)
	forward := func(p *Pool, y []float32) {
		seen, visits := make([]float32, ny), atomic.Int64{}
		c.Finish = func(_, row, rows, col, cols int) {
			visits.Add(int64(rows * cols))
			copyRowsGo(seen[row*c.OutChannels+col:], c.OutChannels,
				y[row*c.OutChannels+col:], c.OutChannels, rows, cols)
		}
		p.ConvForward(&c, y, x, w)
		wantSame(t, "what Finish saw", seen, y)
		if visits.Load() != int64(ny) {
			t.Fatalf("%+v: Finish covered %d elements of %d", c, visits.Load(), ny)
		}
	}
	defer func(chosen *level) { active = chosen }(active)
	for _, active = range machineLevels() {
		for i, pass := range []struct {
			name  string
			terms int
			run   func(p *Pool, result []float32)
		}{
			{"y", nw / c.OutChannels, forward},
			{"dx", nw / c.InChannels, func(p *Pool, dx []float32) { p.ConvBackwardData(&c, dx, dy, w) }},
			{"dw", ny / c.OutChannels, func(p *Pool, dw []float32) { p.ConvBackwardWeights(&c, dw, x, dy) }},
		} {
			var earlier []float32
			for _, p := range pools {
				got, intact := guarded(slices.Repeat([]float32{guard}, len(wants[i])), 5)
				pass.run(p, got)
				intact(t)
				wantSame(t, pass.name+" with other threads", got, earlier)
				earlier = got
			}
			for j, want := range wants[i] {
				if !(math.Abs(float64(earlier[j])-want) <= 3e-6*(math.Sqrt(float64(pass.terms))+math.Abs(want))) {
					t.Fatalf("%s, %+v: %s[%d] = %v, want %v", active.name, c, pass.name, j, earlier[j], want)
				}
			}
		}
	}
}

func TestConvProperties(t *testing.T) {
	pools := testPools(t)
	rapid.Check(t, func(t *rapid.T) {
		draw := func(name string, lo, hi int) int { return rapid.IntRange(lo, hi).Draw(t, name) }
		c := conv2D(draw("batch", 1, 2), 1, 1, 1, 1, 1, 1)
		if rapid.Bool().Draw(t, "depthwise") {
			c.Groups = draw("groups", 2, 70)
		} else {
			c.Groups, c.InChannels, c.OutChannels = draw("groups", 1, 3), draw("in", 1, 20), draw("out", 1, 20)
		}
		c.InChannels, c.OutChannels = c.InChannels*c.Groups, c.OutChannels*c.Groups
		for axis := draw("unused axes", 0, 2); axis < 3; axis++ {
			c.In[axis], c.Kernel[axis] = draw("size", 1, 3+3*axis), draw("kernel", 1, 2+axis)
			c.Stride[axis], c.Dilation[axis] = draw("stride", 1, 3), draw("dilation", 1, 3)
			least := max((c.Kernel[axis]-1)*c.Dilation[axis]+1-c.In[axis], 0) // for y not to be empty
			c.PadBefore[axis] = draw("before", -1, 3)
			c.PadAfter[axis] = least - c.PadBefore[axis] + draw("padding", 0, 4)
		}
		checkConv(t, pools, c)
	})
}

func TestConvShapes(t *testing.T) {
	pools := testPools(t)
	onlyPadding, tooSmall := conv2D(2, 0, 2, 4, 2, 1, 1), conv2D(2, 2, 3, 3, 1, 3, 1)
	onlyPadding.PadAfter, tooSmall.PadBefore, tooSmall.PadAfter = [3]int{0, 2, 2}, [3]int{}, [3]int{}
	for name, c := range map[string]Conv{
		"one channel, sliced gradient": conv2D(3, 28, 1, 9, 1, 3, 1),
		"three channels, large kernel": conv2D(1, 18, 3, 24, 1, 7, 2),
		"patch cut within a tap":       conv2D(1, 5, 50, 70, 1, 3, 1),
		"sliced patch":                 conv2D(1, 2, 240, 5, 1, 3, 1),
		"pointwise":                    conv2D(2, 6, 40, 24, 2, 1, 1),
		"pointwise to one channel":     conv2D(2, 6, 40, 1, 1, 1, 1),
		"pointwise from one channel":   conv2D(2, 6, 1, 40, 1, 1, 1),
		"pointwise with a stride":      conv2D(2, 7, 20, 24, 1, 1, 2),
		"depthwise in several runs":    conv2D(2, 19, 135, 135, 135, 3, 1),
		"depthwise with a multiplier":  conv2D(2, 9, 5, 15, 5, 3, 2),
		"empty batch":                  conv2D(0, 5, 2, 2, 1, 3, 1),
		"only padding":                 onlyPadding,
		"image smaller than kernel":    tooSmall,
	} {
		t.Run(name, func(t *testing.T) { checkConv(t, pools, c) })
	}
}

func TestWinogradShapes(t *testing.T) {
	pools := testPools(t)
	padded := func(c Conv, before, after [3]int) Conv {
		c.PadBefore, c.PadAfter = before, after
		return c
	}
	for name, c := range map[string]Conv{
		"even sides":         conv2D(3, 14, 32, 16, 1, 3, 1),
		"odd sides":          conv2D(8, 7, 16, 48, 1, 3, 1),
		"one square each":    conv2D(130, 2, 16, 16, 1, 3, 1),
		"blocks of channels": conv2D(1, 24, 80, 80, 1, 3, 1),
		"slices":             conv2D(1, 57, 16, 16, 1, 3, 1),
		"no padding":         padded(conv2D(1, 27, 16, 16, 1, 3, 1), [3]int{}, [3]int{}),
		"uneven padding":     padded(conv2D(1, 22, 16, 16, 1, 3, 1), [3]int{0, 5, -1}, [3]int{0, -1, 6}),
	} {
		t.Run(name, func(t *testing.T) {
			nx, nw, ny := c.lengths()
			if active.spreadInput != nil && !c.shape(Alloc(nx), Alloc(nw), Alloc(ny)).suitsWinograd() {
				t.Fatal("the method is not chosen")
			}
			checkConv(t, pools, c)
		})
	}
}

func TestConvRejectsBadArguments(t *testing.T) {
	p := newTestPool(t, 1)
	for want, spoil := range map[string]func(*Conv){
		"Groups:3":       func(c *Conv) { c.Groups = 3 },
		"Stride:[0 1 1]": func(c *Conv) { c.Stride[0] = 0 },
		"x is 32 by 4":   func(c *Conv) { c.Batch = 2 },
		"w is 4 by 48":   func(c *Conv) { c.Kernel[2] = 4 },
		"y is 20 by 4":   func(c *Conv) { c.PadAfter[1] = 2 },
	} {
		c := conv2D(1, 4, 4, 4, 1, 3, 1)
		nx, nw, ny := c.lengths()
		spoil(&c)
		got := fmt.Sprint(panicValue(func() { p.ConvForward(&c, Alloc(ny), Alloc(nx), Alloc(nw)) }))
		if !strings.Contains(got, want) {
			t.Errorf("got panic %q, want one with %q", got, want)
		}
	}
}
