package simd

import "fmt"

// Conv describes a convolution, in the sense of deep learning: the kernel is not flipped. Axes are depth, height and
// width; one that is not used has In, Kernel, Stride and Dilation of 1. The arrays are dense:
//
//	x  [Batch][In...][InChannels]
//	w  [OutChannels][Kernel...][InChannels/Groups]
//	y  [Batch][Out...][OutChannels]
//
// Results do not depend on the number of threads. The methods that take a Conv overwrite their first array, and panic
// if the description is inconsistent or an array is too short.
type Conv struct {
	Batch, InChannels, OutChannels, Groups int
	In, Kernel, Stride, Dilation           [3]int
	PadBefore, PadAfter                    [3]int

	// Finish, if set, is called by ConvForward as [GEMM.Finish] is. The rows of y are its pixels, through the whole
	// batch, and the columns are its channels.
	Finish func(worker, row, rows, col, cols int)
}

// Out returns the size of an image of y.
func (c *Conv) Out() (out [3]int) {
	for i := range out {
		if room := c.In[i] + c.PadBefore[i] + c.PadAfter[i] - (c.Kernel[i]-1)*c.Dilation[i]; room > 0 {
			out[i] = ceilDiv(room, c.Stride[i])
		}
	}
	return out
}

// convolutions is a pool's state for convolutions.
type convolutions struct {
	weights []float32 // rearranged
	staging []float32 // results that are not yet in their final place
}

// convShape is a checked Conv and what follows from it.
type convShape struct {
	*Conv
	window
	groupIn, groupOut int // channels
	patch             int // weights for one output channel
	pixels            int // of y
}

func (c *Conv) shape(x, w, y []float32) *convShape {
	ok := c.Batch >= 0 && min(c.InChannels, c.OutChannels, c.Groups) > 0 &&
		c.InChannels%c.Groups == 0 && c.OutChannels%c.Groups == 0
	for i := range c.In {
		ok = ok && c.In[i] >= 0 && min(c.Kernel[i], c.Stride[i], c.Dilation[i]) > 0
	}
	if !ok {
		panic(fmt.Sprintf("simd: inconsistent convolution %+v", *c))
	}
	s := &convShape{
		Conv: c,
		window: window{
			in: c.In, out: c.Out(), taps: c.Kernel, stride: c.Stride, dilation: c.Dilation, pad: c.PadBefore,
		},
		groupIn: c.InChannels / c.Groups, groupOut: c.OutChannels / c.Groups,
	}
	s.patch, s.pixels = volume(s.taps)*s.groupIn, c.Batch*volume(s.out)
	(&Matrix{x, c.InChannels, 1}).check("x", c.Batch*volume(c.In), c.InChannels)
	(&Matrix{w, s.patch, 1}).check("w", c.OutChannels, s.patch)
	(&Matrix{y, c.OutChannels, 1}).check("y", s.pixels, c.OutChannels)
	return s
}

func (s *convShape) depthwise() bool { return s.groupIn == 1 && s.groupOut == 1 && s.Groups > 1 }

// operand describes the patches of some channels of images as an operand of a product. If each patch is just a pixel,
// they are an ordinary matrix and the second result is nil.
func (win *window) operand(channels, pixelStride int) (Matrix, *patches) {
	ones := [3]int{1, 1, 1}
	if win.taps == ones && win.stride == ones && win.pad == [3]int{} && win.in == win.out {
		return Matrix{RowStride: pixelStride, ColStride: 1}, nil
	}
	return Matrix{}, &patches{*win, channels, pixelStride}
}

// ConvForward sets y to the convolution of x with w.
func (p *Pool) ConvForward(c *Conv, y, x, w []float32) {
	s := c.shape(x, w, y)
	switch {
	case s.pixels == 0:
	case len(x) == 0: // y sees only padding.
		p.GEMM(&GEMM{M: s.pixels, N: c.OutChannels, C: y, LDC: c.OutChannels, Finish: c.Finish})
	case s.depthwise():
		p.depthwiseForward(s, y, x, w)
	case s.suitsWinograd():
		p.winogradForward(s, y, x, w)
	default:
		a, patches := s.operand(s.groupIn, c.InChannels)
		p.GEMMBatch(c.Groups, func(group int, g *GEMM) {
			channel := group * s.groupOut
			*g = GEMM{
				M: s.pixels, N: s.groupOut, K: s.patch, Alpha: 1, A: a, aPatches: patches,
				B: Matrix{w[channel*s.patch:], 1, s.patch}, C: y[channel:], LDC: c.OutChannels,
				Finish: c.Finish, firstCol: channel,
			}
			g.A.Data = x[group*s.groupIn:]
		})
	}
}

// ConvBackwardWeights sets dw to the gradient for w, given the input x and the gradient dy for y.
func (p *Pool) ConvBackwardWeights(c *Conv, dw, x, dy []float32) {
	s := c.shape(x, dw, dy)
	switch {
	case s.pixels == 0 || len(x) == 0:
		clear(dw[:c.OutChannels*s.patch])
	case s.depthwise():
		p.depthwiseBackwardWeights(s, dw, x, dy)
	case s.suitsWinograd():
		p.winogradBackwardWeights(s, dw, x, dy)
	default:
		b, patches := s.operand(s.groupIn, c.InChannels)
		p.GEMMBatch(c.Groups, func(group int, g *GEMM) {
			channel := group * s.groupOut
			*g = GEMM{
				M: s.groupOut, N: s.patch, K: s.pixels, Alpha: 1, A: Matrix{dy[channel:], 1, c.OutChannels},
				B: b, bPatches: patches, C: dw[channel*s.patch:], LDC: s.patch,
			}
			g.B.Data = x[group*s.groupIn:]
		})
	}
}

// ConvBackwardData sets dx to the gradient for x, given the gradient dy for y and the weights w. This is also the
// forward pass of a transposed convolution.
func (p *Pool) ConvBackwardData(c *Conv, dx, dy, w []float32) {
	s := c.shape(dx, w, dy)
	switch {
	case s.pixels == 0 || len(dx) == 0:
		clear(dx[:c.Batch*volume(c.In)*c.InChannels])
	case s.depthwise():
		p.depthwiseBackwardData(s, dx, dy, w)
	case s.suitsWinograd():
		p.winogradBackwardData(s, dx, dy, w)
	default:
		for i := range volume(c.Stride) {
			p.backwardPhase(s, s.phase(unravel(i, c.Stride)), dx, dy, w)
		}
	}
}

// unravel returns the position of the i'th element of an array of the given size.
func unravel(i int, size [3]int) [3]int {
	return [3]int{i / size[2] / size[1], i / size[2] % size[1], i % size[2]}
}
