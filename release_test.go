package kiln_test

import (
	"context"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

func TestReleasedVariableStartsAnew(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		released, kept := param(1), param(100)
		count := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) tensors {
			g.Assign(released, g.Read(released).Add(1))
			g.Assign(kept, g.Read(kept).Add(1))
			return tensors{kiln.Concat(0, g.Read(released), g.Read(kept))}
		})
		enginetest.Call(t, count)
		queued, err := count.Run(context.Background())
		must(t, err)
		must(t, eng.Release(kiln.Vars(released)))
		must(t, eng.Release(kiln.Vars(released)))
		holds(t, queued[0], 3, 102)
		holds(t, enginetest.Call(t, count)[0], 2, 103)
	})
}

func TestReleaseFreesAWeightAndItsNarrowCopy(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		w := kiln.NewParam(kiln.Float32, kiln.Constant(1), 64, 256)
		p := eng.Compile(unary(func(x kiln.Tensor) kiln.Tensor { return x.MatMul(w).Mean() }),
			kiln.WithPrecision(kiln.BF16))
		x := kiln.NewArray(append(make([]float32, 63), 2), 1, 64)
		want := int64(64 * 256 * 4)
		if eng.GPU() != nil {
			want += 64 * 256 * 2
		}
		for range 3 {
			holds(t, enginetest.Call(t, p, x)[0], 2)
			must(t, eng.Set(w, enginetest.Random(1, 64, 256)))
			before, _ := eng.Memory()
			must(t, eng.Release(kiln.Vars(w)))
			if after, _ := eng.Memory(); before-after < want {
				t.Fatalf("%d bytes were freed, want %d", before-after, want)
			}
		}
	})
}

func TestReleaseErrors(t *testing.T) {
	eng := enginetest.Open(t, "cpu")
	fails(t, eng.Release(kiln.Vars(struct{ hidden *kiln.Var }{param(1)})), "hidden")
	fails(t, eng.Release(nil), "nil")
	must(t, eng.Close())
	fails(t, eng.Release(kiln.Vars(param(1))), "closed")
}
