package kiln

import (
	"context"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
)

func init() {
	bridge.Node = func(t any) *ir.Node { return t.(Tensor).node() }
	bridge.Tensor = func(n *ir.Node) any { return Tensor{n} }
	bridge.Array = func(t ir.Type, data []byte) any { return &Array{typ: t, host: data} }
	bridge.ArrayData = func(a any) ([]byte, error) { return a.(*Array).bytes(context.Background()) }
	bridge.Engine = func(eng any) *engine.Engine { return eng.(*Engine).inner() }
	bridge.Var = func(v any) engine.Var { return v.(*Var).inner() }

	bridge.CheckIndex = func(index any, length int) { index.(Tensor).Graph().checkIndex(index.(Tensor).n, length) }
	bridge.Checks = func(g any) (failed []*ir.Node) {
		for _, c := range g.(*Graph).checks {
			failed = append(failed, c.failed)
		}
		return failed
	}
	bridge.Draw = func(g any) (key, step *ir.Node) { return g.(*Graph).draw() }

	bridge.ChannelsLast = func(v any) { v.(*Var).storeIn(ir.ChannelsLast(len(v.(*Var).typ.Shape))) }
	bridge.StoreLike = func(v, other any) { v.(*Var).storeIn(other.(*Var).order) }
	bridge.Optional = func(v any) { v.(*Var).optional = true }
	bridge.Zeroing = func(init any, from, to int) any {
		zeroing := init.(Init)
		zeroing.zeroed = [2]int{from, to}
		return zeroing
	}

	bridge.AllReduce = func(peers backend.Peers, tensors any) any {
		xs := tensors.([]Tensor)
		return xs[0].Graph().allReduce(peers, xs)
	}
	bridge.ReduceGrads = func(reduce any) any {
		return Mode{func(m *modes) { m.reduce = reduce.(func([]Tensor) []Tensor) }}
	}
	bridge.SetRank = func(eng any, rank int) error {
		return eng.(*Engine).Set(eng.(*Engine).rankKey, Scalar(int64(rank)*bridge.RankSpread))
	}
}
