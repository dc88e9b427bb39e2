package cudnn_test

import (
	"fmt"
	"testing"

	"github.com/kiln/kiln/internal/nv/cudnn"
	"github.com/kiln/kiln/internal/nv/sim"
)

// timeRuns reports, as ns/op, the time of one run among many that are replayed from a graph.
func timeRuns(b *testing.B, r *rig, p *cudnn.Plan, o cudnn.Operands, flops float64) {
	const runs = 50
	replay := r.capture(p, o, runs)
	replay()
	for b.Loop() {
		replay()
	}
	each := float64(b.Elapsed().Nanoseconds()) / float64(runs*b.N)
	b.ReportMetric(each, "ns/op")
	b.ReportMetric(flops/each/1e3, "TFLOP/s")
}

// gpt2 is a layer of GPT-2's attention.
var gpt2 = causal(packed(attention(8, 12, 12, 1024, 1024, 64, 64)))

func BenchmarkAttention(b *testing.B) {
	product := float64(gpt2.Batch * gpt2.Heads * gpt2.QueryLen * gpt2.KeyLen * gpt2.HeadSize) // The mask hides half.
	for _, test := range []struct {
		name      string
		attention cudnn.Attention
		products  float64
	}{
		{"forward", gpt2, 2},
		{"backward", backwardOf(gpt2), 5},
		{"deterministic backward", with(backwardOf(gpt2), func(a *cudnn.Attention) { a.Deterministic = true }), 5},
	} {
		b.Run(test.name, func(b *testing.B) {
			r := openAttention(b, gpt2)
			o := newAttentionData(r, gpt2).operands()
			if test.attention.Backward {
				r.run(r.plan(gpt2), o)
			}
			timeRuns(b, r, r.plan(test.attention), o, test.products*product)
		})
	}
}

// resnet50 has some of that network's layers.
var resnet50 = []cudnn.Conv{
	square(128, 64, 64, 56, 3, 1, 1), square(128, 256, 256, 14, 3, 1, 1), square(128, 1024, 256, 14, 1, 1, 0),
}

func BenchmarkConv(b *testing.B) {
	for _, c := range resnet50 {
		for _, pass := range passes {
			b.Run(fmt.Sprintf("%d-to-%d-k%d/%v", c.InChannels, c.OutChannels, c.Kernel[0], pass), func(b *testing.B) {
				r := open(b)
				if sim.Active() {
					b.Skip("the simulator's times mean nothing")
				}
				c.Type, c.Pass = cudnn.BF16, pass
				d := newConvData(r, c)
				timeRuns(b, r, r.plan(c), d.operands(), 2*float64(len(d.y.values)*len(d.w.values)/c.OutChannels))
			})
		}
	}
}
