package cudnn_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/cudnn"
	"github.com/kiln/kiln/internal/nv/sim"
)

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func TestBadConv(t *testing.T) {
	r := open(t)
	for text, spoil := range map[string]func(*cudnn.Conv){
		"the rank is 7":     func(c *cudnn.Conv) { c.Rank = 7 },
		"no such pass":      func(c *cudnn.Conv) { c.Pass = 3 },
		"no such type":      func(c *cudnn.Conv) { c.Type = 4 },
		"must be positive":  func(c *cudnn.Conv) { c.Stride[1] = -1 },
		"not be negative":   func(c *cudnn.Conv) { c.PadAfter[0] = -1 },
		"same at both ends": func(c *cudnn.Conv) { c.PadBefore, c.PadAfter = axes{0, 2}, axes{1, 0} },
		"must divide":       func(c *cudnn.Conv) { c.Groups = 3 },
		"kernel is larger":  func(c *cudnn.Conv) { c.Kernel[0] = 12 },
	} {
		_, err := r.tryPlans(with(plain, spoil), 1)
		wantError(t, err, text)
		if errors.Is(err, cudnn.ErrNoEngine) {
			t.Errorf("a mistake passes for a missing engine: %v", err)
		}
	}
	_, err := r.tryPlans(nil, 1)
	wantError(t, err, "is nil")
}

func TestBadRun(t *testing.T) {
	r := open(t)
	c := with(plain, func(c *cudnn.Conv) { c.Type = cudnn.BF16 })
	p, good := r.plan(c), newConvData(r, c).operands()
	workspace := r.workspace(p)
	r.ok(withHandle(r.gpu.Stream(), func(_ *cuda.Raw, h cudnn.Handle) error {
		wantError(t, p.Run(h, with(good, func(o *cudnn.Operands) { o.W = 0 }), workspace), "W, at 0x0, is missing")
		wantError(t, p.Run(h, with(good, func(o *cudnn.Operands) { o.X += 2 }), workspace), "not aligned to 16")
		if p.Workspace > 0 {
			wantError(t, p.Run(h, good, 0), "the workspace, at 0x0, is missing")
		}
		p.Destroy()
		wantError(t, p.Run(h, good, workspace), "destroyed")
		return nil
	}))
	_, err := p.MarshalBinary()
	wantError(t, err, "destroyed")
}

func TestBadRestore(t *testing.T) {
	r := open(t)
	data, err := r.plan(plain).MarshalBinary()
	r.ok(err)
	flipped := slices.Clone(data)
	flipped[len(flipped)-3] ^= 1
	for _, damaged := range [][]byte{nil, data[:20], data[:len(data)-1], flipped} {
		_, err = r.tryRestore(plain, damaged)
		wantError(t, err, "damaged")
	}
	_, err = r.tryRestore(with(plain, func(c *cudnn.Conv) { c.Deterministic = true }), data)
	wantError(t, err, "of another operation")
}

// TestSearch relies on the simulator's two engines: the first uses tensor cores and a workspace.
func TestSearch(t *testing.T) {
	if !sim.Inside(t) { // a real cuDNN's engines vary
		return
	}
	r := open(t)
	fast := with(plain, func(c *cudnn.Conv) { c.TF32 = true })
	for _, test := range []struct {
		conv cudnn.Conv
		n    int
		want []string
	}{
		{fast, 5, []string{"engine 0 k2=3", "engine 1"}},
		{fast, 0, []string{"engine 0 k2=3"}},
		{plain, 5, []string{"engine 1"}},
		{with(fast, func(c *cudnn.Conv) { c.MaxWorkspace = 1 }), 5, []string{"engine 1"}},
	} {
		plans, err := r.tryPlans(test.conv, test.n)
		r.ok(err)
		if !slices.EqualFunc(plans, test.want, func(p *cudnn.Plan, name string) bool { return p.String() == name }) {
			t.Errorf("%#v has the plans %v, want %v", test.conv, plans, test.want)
		}
	}
	for _, test := range attentionCases {
		for _, a := range []cudnn.Attention{test.attention, backwardOf(test.attention)} {
			_, err := r.tryPlans(a, 1)
			wantError(t, err, "cudnnBackendFinalize: CUDNN_STATUS_NOT_SUPPORTED: only convolutions")
			if !errors.Is(err, cudnn.ErrNoEngine) {
				t.Errorf("%s: got %v, want ErrNoEngine", test.name, err)
			}
		}
	}
}
