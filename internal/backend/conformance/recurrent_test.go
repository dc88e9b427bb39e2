package conformance

import (
	"testing"

	"github.com/kiln/kiln"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// A GPU has its own kernel for a loop's tf32 products. These shapes end inside each of its tiles.
func TestRecurrentProducts(t *testing.T) {
	type layer func(in, hidden int, opts ...nn.Option) *nn.Recurrent
	for _, c := range []struct {
		name         string
		make         layer
		rows, hidden int
		masked       bool
		opts         []nn.Option
	}{
		{"lstm", nn.NewLSTM, 5, 40, false, nil},
		{"lstm of one row", nn.NewLSTM, 1, 16, false, nil},
		{"masked lstm", nn.NewLSTM, 67, 12, true, nil},
		{"projected lstm", nn.NewLSTM, 4, 22, false, []nn.Option{nn.Projection(10)}},
		{"long lstm", nn.NewLSTM, 2, 140, false, nil},
		{"gru", nn.NewGRU, 20, 19, false, []nn.Option{nn.Bidirectional()}},
		{"rnn", nn.NewRNN, 18, 70, false, []nn.Option{nn.NoBias()}},
	} {
		rnn := c.make(3, c.hidden, c.opts...)
		f := func(in ...tensor) tensors {
			var lengths tensor
			if c.masked {
				lengths = in[0].Graph().Arange(kiln.Int32, c.rows).Rem(4).Add(1)
			}
			y, last := rnn.Run(in[0], nn.RecurrentState{}, lengths)
			out := tensors{y, last.H}
			return append(out, kiln.Grad(weighted(out).Div(c.rows), in[0], kiln.Vars(rnn))...)
		}
		conform(t, c.name, f, et.TolTF32, arrays{et.Random(1, 4, c.rows, 3)}, kiln.WithPrecision(kiln.TF32))
	}
}
