package cudnn_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/nv/cudnn"
)

type axes = [3]int

// square returns a 2-D convolution that is the same on both axes.
func square(batch, in, out, size, kernel, stride, pad int) cudnn.Conv {
	return cudnn.Conv{Batch: batch, InChannels: in, OutChannels: out, Rank: 2, In: axes{size, size},
		Kernel: axes{kernel, kernel},
		Stride: axes{stride, stride}, PadBefore: axes{pad, pad}, PadAfter: axes{pad, pad}}
}

func with[T any](value T, change func(*T)) T {
	change(&value)
	return value
}

var (
	plain  = square(2, 16, 32, 9, 3, 1, 1)
	passes = []cudnn.Pass{cudnn.Forward, cudnn.BackwardData, cudnn.BackwardWeights}

	convCases = []struct {
		name string
		conv cudnn.Conv
	}{
		{"plain", plain},
		{"pointwise", square(3, 24, 8, 5, 1, 1, 0)},
		{"pointwise strided", square(2, 16, 16, 8, 1, 2, 0)},
		{"stem", square(2, 3, 16, 18, 7, 2, 3)},
		{"one channel", square(2, 1, 6, 12, 5, 1, 0)},
		{"odd channels", square(1, 5, 7, 6, 3, 1, 1)},
		{"oblong", with(plain, func(c *cudnn.Conv) {
			c.In, c.Kernel, c.Stride = axes{7, 12}, axes{2, 3}, axes{1, 3}
			c.PadBefore, c.PadAfter = axes{0, 2}, axes{0, 2}
		})},
		{"line", with(plain, func(c *cudnn.Conv) { c.In[0], c.Kernel[0], c.PadBefore[0], c.PadAfter[0] = 1, 1, 0, 0 })},
		{"dilated", with(plain, func(c *cudnn.Conv) { c.Dilation = axes{2, 3} })},
		{"unread padding", with(square(2, 8, 8, 8, 3, 2, 1), func(c *cudnn.Conv) { c.PadAfter = axes{} })},
		{"groups", with(plain, func(c *cudnn.Conv) { c.Groups = 2 })},
		{"depthwise", with(square(2, 16, 16, 9, 3, 2, 1), func(c *cudnn.Conv) { c.Groups = 16 })},
		{"depthwise doubled", with(plain, func(c *cudnn.Conv) { c.Groups = 16 })},
		{"volume",
			cudnn.Conv{Batch: 2, InChannels: 8, OutChannels: 16, Rank: 3, In: axes{4, 5, 6}, Kernel: axes{3, 2, 3},
				Stride: axes{1, 1, 2}, PadBefore: axes{1, 0, 1}, PadAfter: axes{1, 0, 1}}},
		{"volume of one channel",
			cudnn.Conv{Batch: 2, InChannels: 1, OutChannels: 8, Rank: 3, In: axes{5, 5, 5}, Kernel: axes{3, 3, 3}}},
	}

	// convOptions are tried on the plain convolution.
	convOptions = map[string]func(*cudnn.Conv){
		"f16":                   func(c *cudnn.Conv) { c.Type = cudnn.F16 },
		"f64":                   func(c *cudnn.Conv) { c.Type = cudnn.F64 },
		"f64 data":              func(c *cudnn.Conv) { c.Type, c.Pass = cudnn.F64, cudnn.BackwardData },
		"f64 weights":           func(c *cudnn.Conv) { c.Type, c.Pass = cudnn.F64, cudnn.BackwardWeights },
		"tf32":                  func(c *cudnn.Conv) { c.TF32 = true },
		"deterministic data":    func(c *cudnn.Conv) { c.Pass, c.Deterministic = cudnn.BackwardData, true },
		"deterministic weights": func(c *cudnn.Conv) { c.Pass, c.Deterministic = cudnn.BackwardWeights, true },
		"small workspace":       func(c *cudnn.Conv) { c.TF32, c.MaxWorkspace = true, 4096 },
	}
)

// convData holds the tensors of a pass: random inputs that make results of about 1, and NaN for the result.
type convData struct {
	cudnn.Conv
	x, w, y, result *array
}

func volume(sizes []int) int {
	n := 1
	for _, size := range sizes {
		n *= size
	}
	return n
}

func newConvData(r *rig, c cudnn.Conv) convData {
	out, taps, groups := c.Out(), volume(c.Kernel[:c.Rank]), cmp.Or(c.Groups, 1)
	positions, yScale := c.Batch*volume(out[:c.Rank]), 1.0
	if c.Pass == cudnn.BackwardWeights {
		yScale = 1 / math.Sqrt(float64(positions))
	}
	d := convData{
		Conv: c,
		x:    r.array(c.Type, r.normal(c.Batch*volume(c.In[:c.Rank])*c.InChannels, 1)),
		w: r.array(c.Type, r.normal(c.OutChannels*taps*c.InChannels/groups,
			1/math.Sqrt(float64(taps*max(c.InChannels, c.OutChannels)/groups)))),
		y: r.array(c.Type, r.normal(positions*c.OutChannels, yScale)),
	}
	d.result = []*array{d.y, d.x, d.w}[c.Pass]
	r.write(d.result, nans(len(d.result.values)))
	return d
}

func (d convData) operands() cudnn.Operands {
	return cudnn.Operands{X: d.x.addr, W: d.w.addr, Y: d.y.addr}
}

// source returns the position of the input that a tap reads for a position of the output.
func (d convData) source(position, tap int) (at int, inside bool) {
	out, step := d.Out(), 1
	for axis := d.Rank - 1; axis >= 0; axis-- {
		i := position%out[axis]*cmp.Or(d.Stride[axis], 1) + tap%d.Kernel[axis]*cmp.Or(d.Dilation[axis], 1) -
			d.PadBefore[axis]
		if i < 0 || i >= d.In[axis] {
			return 0, false
		}
		at += i * step
		step, position, tap = step*d.In[axis], position/out[axis], tap/d.Kernel[axis]
	}
	return at, true
}

func (d convData) want() []float64 {
	x, w, y, want := d.x.values, d.w.values, d.y.values, make([]float64, len(d.result.values))
	groups, taps, inputs := cmp.Or(d.Groups, 1), volume(d.Kernel[:d.Rank]), volume(d.In[:d.Rank])
	width, outputs := d.InChannels/groups, len(y)/d.Batch/d.OutChannels
	for yi := range y {
		n, position, k := yi/d.OutChannels/outputs, yi/d.OutChannels%outputs, yi%d.OutChannels
		for tap := range taps {
			at, inside := d.source(position, tap)
			for c := 0; inside && c < width; c++ {
				xi, wi := (n*inputs+at)*d.InChannels+k/(d.OutChannels/groups)*width+c, (k*taps+tap)*width+c
				switch d.Pass {
				case cudnn.Forward:
					want[yi] += x[xi] * w[wi]
				case cudnn.BackwardData:
					want[xi] += y[yi] * w[wi]
				default:
					want[wi] += y[yi] * x[xi]
				}
			}
		}
	}
	return want
}

// check compares the result with want, and then spoils it for the next run.
func (d convData) check(r *rig, by string, want []float64) {
	r.Helper()
	tolerance := map[cudnn.Type]float64{cudnn.F64: 1e-12, cudnn.F32: 1e-4, cudnn.F16: 6e-3,
		cudnn.BF16: 4e-2}[d.result.typ]
	if d.TF32 {
		tolerance = 1e-2
	}
	got := r.read(d.result)
	var wrong []int
	for i := range want {
		if !(math.Abs(got[i]-want[i]) <= tolerance*(1+math.Abs(want[i]))) {
			wrong = append(wrong, i)
		}
	}
	if len(wrong) > 0 {
		r.Errorf("cuDNN %d: %v, by %s: %d of %d elements are off by more than %g; element %d is %g, want %g",
			r.version, d.Conv, by, len(wrong), len(want), tolerance, wrong[0], got[wrong[0]], want[wrong[0]])
	}
	r.write(d.result, nans(len(want)))
}

// checkConv holds the best few plans to the reference, the first of them after a trip through bytes too.
func checkConv(t *testing.T, c cudnn.Conv) {
	r := open(t)
	plans, err := r.tryPlans(c, 3)
	r.ok(err)
	t.Log(plans)
	d := newConvData(r, c)
	want := d.want()
	for _, p := range plans {
		if c.MaxWorkspace > 0 && p.Workspace > c.MaxWorkspace {
			t.Errorf("%v asks for %d bytes of workspace", p, p.Workspace)
		}
		r.run(p, d.operands())
		d.check(r, p.String(), want)
	}
	r.run(r.roundTrip(c, plans[0]), d.operands())
	d.check(r, "the restored "+plans[0].String(), want)
	for _, input := range []*array{d.x, d.w, d.y} {
		if before := input.values; input != d.result && !slices.Equal(r.read(input), before) {
			t.Error("an input changed")
		}
	}
}

func TestConv(t *testing.T) {
	for _, test := range convCases {
		for _, typ := range []cudnn.Type{cudnn.F32, cudnn.BF16} {
			for _, pass := range passes {
				t.Run(fmt.Sprintf("%s/%v/%v", test.name, typ, pass), func(t *testing.T) {
					c := test.conv
					c.Type, c.Pass = typ, pass
					checkConv(t, c)
				})
			}
		}
	}
}

func TestConvOptions(t *testing.T) {
	for name, option := range convOptions {
		t.Run(name, func(t *testing.T) { checkConv(t, with(plain, option)) })
	}
}

// TestConvCapture captures each plan's very first run, and replays it on new inputs.
func TestConvCapture(t *testing.T) {
	for _, pass := range passes {
		t.Run(pass.String(), func(t *testing.T) {
			r := open(t)
			c := with(square(2, 32, 16, 7, 3, 1, 1), func(c *cudnn.Conv) { c.Type, c.Pass = cudnn.BF16, pass })
			p, d := r.plan(c), newConvData(r, c)
			replay := r.capture(p, d.operands(), 1)
			for i := range 2 {
				input := []*array{d.x, d.y, d.x}[pass]
				r.write(input, r.normal(len(input.values), 1))
				replay()
				d.check(r, fmt.Sprintf("replay %d of %v", i, p), d.want())
			}
		})
	}
}

func TestConvOut(t *testing.T) {
	c := cudnn.Conv{Rank: 3, In: axes{224, 10, 2}, Kernel: axes{7, 3, 3}, Stride: axes{2, 0, 2}, Dilation: axes{0, 3},
		PadBefore: axes{3, 1}, PadAfter: axes{3}}
	if got, want := c.Out(), (axes{112, 5, 0}); got != want {
		t.Errorf("%v has an output of %v, want %v", c, got, want)
	}
}
