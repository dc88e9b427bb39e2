package dist_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

func same(name string, got, want *kiln.Array) {
	if got.DType() != want.DType() || got.String() != want.String() {
		panic(fmt.Sprintf("%s is %v, want %v", name, got, want))
	}
	enginetest.Near(rankT{}, name, got, want, 0)
}

// collectives tries each collective with each type, in a group of at least two.
func collectives(ctx context.Context, g *dist.Group, eng *kiln.Engine) error {
	rank, size := float64(g.Rank()), float64(g.Size())
	array := func(d kiln.DType, values ...float64) *kiln.Array { return kiln.NewArray(values).Cast(d) }
	for d := kiln.Uint8; d <= kiln.Float64; d++ {
		own := array(d, rank, 9-rank, 1)
		total := size * (size - 1) / 2
		same("the sum", must(g.AllReduce(ctx, own, dist.Sum)), array(d, total, 9*size-total, size))
		same("the greatest", must(g.AllReduce(ctx, own, dist.Max)), array(d, size-1, 9, 1))
		same("the least", must(g.AllReduce(ctx, own, dist.Min)), array(d, 0, 10-size, 1))
		same("the broadcast", must(g.Broadcast(ctx, own, 1)), array(d, 1, 8, 1))
		same("the input", own, array(d, rank, 9-rank, 1))
	}
	same("any", must(g.AllReduce(ctx, kiln.Scalar(rank == 1), dist.Max)), kiln.Scalar(true))
	same("all", must(g.AllReduce(ctx, kiln.Scalar(rank == 1), dist.Min)), kiln.Scalar(false))
	const huge = 1<<58 + 1
	same("a large sum", must(g.AllReduce(ctx, kiln.Scalar(huge), dist.Sum)), kiln.Scalar(huge*g.Size()))
	odd := array(kiln.Float32, -1-rank, []float64{0, math.NaN()}[g.Rank()%2], math.Inf(1-2*g.Rank()))
	same("the greatest", must(g.AllReduce(ctx, odd, dist.Max)), array(kiln.Float32, -1, math.NaN(), math.Inf(1)))
	same("the least", must(g.AllReduce(ctx, odd, dist.Min)), array(kiln.Float32, -size, math.NaN(), math.Inf(-1)))
	same("an empty sum", must(g.AllReduce(ctx, array(kiln.Int32), dist.Sum)), array(kiln.Int32))
	sameEverywhere(ctx, g, "a sum",
		must(g.AllReduce(ctx, must(eng.Upload(enginetest.Random(g.Rank(), 100, 333))), dist.Sum)))

	var root *kiln.Array
	if g.Rank() == 0 {
		root = enginetest.Random(1, 2, 3)
	}
	same("a broadcast to ranks that have nothing", must(g.Broadcast(ctx, root, 0)), enginetest.Random(1, 2, 3))
	for rank, got := range must(g.AllGather(ctx, enginetest.Random(g.Rank(), g.Rank(), 3))) {
		same("a gathered array", got, enginetest.Random(rank, rank, 3))
	}
	return g.Barrier(ctx)
}

// large moves more than a transport takes at once.
func large(ctx context.Context, g *dist.Group, _ *kiln.Engine) error {
	ramp := func(n, step int) []int64 {
		values := make([]int64, n)
		for i := range values {
			values[i] = int64(i * step)
		}
		return values
	}
	expect := func(name string, got *kiln.Array, want []int64) {
		if !slices.Equal(must(kiln.Data[int64](got)), want) {
			panic(name + " is wrong")
		}
	}
	const n = 1<<22 + 5
	own := kiln.NewArray(ramp(n, g.Rank()+1))
	expect("the sum", must(g.AllReduce(ctx, own, dist.Sum)), ramp(n, g.Size()*(g.Size()+1)/2))
	expect("the broadcast", must(g.Broadcast(ctx, own, 1)), ramp(n, 2))
	for rank, got := range must(g.AllGather(ctx, kiln.NewArray(ramp(n>>(3*g.Rank()), g.Rank()+1)))) {
		expect("a gathered array", got, ramp(n>>(3*rank), rank+1))
	}
	return nil
}

func TestCollectives(t *testing.T) {
	for _, size := range []int{2, 5} {
		if err := together(t, "cpu", size, collectives); err != nil {
			t.Errorf("%d workers: %v", size, err)
		}
	}
	if !testing.Short() {
		if err := together(t, "cpu", 2, large); err != nil {
			t.Error(err)
		}
	}
}

// disagreements has the last rank differ in several ways. Every rank must be told, and the group must go on working.
func disagreements(ctx context.Context, g *dist.Group, _ *kiln.Engine) error {
	last := g.Size() - 1
	pick := func(usual, odd any) any {
		if g.Rank() == last {
			return odd
		}
		return usual
	}
	type object = map[string]any
	agree := func(usual, odd any) error { return g.Agree(ctx, "options", pick(usual, odd)) }
	share := func(odd any) error { return g.Share(ctx, kiln.Vars(pick(nn.Sequential{nn.NewLinear(2, 3)}, odd))) }
	for _, c := range []struct {
		err  error
		want string
	}{
		{agree(object{"a": 1, "rate": 0.1}, object{"a": 1, "rate": 0.2}), "has rate = 0.2, but rank 0 has 0.1"},
		{
			agree(object{"a": object{"b": []int{1}}}, object{"a": object{"b": []int{1, 2}}}),
			"has a.b[1] = 2, but rank 0 has nothing",
		},
		{agree(int64(1<<60), int64(1<<60+1)), "has 1152921504606846977, but rank 0 has 1152921504606846976"},
		{agree([]int{}, nil), "has null, but rank 0 has []"},
		{
			share(nn.Sequential{nn.NewLinear(2, 4)}), "has a different model: the parameter 0.weight f32[4 2], where " +
				"rank 0 has the parameter 0.weight f32[3 2]",
		},
		{
			share(nn.Sequential{nn.NewLinear(2, 3), nn.NewLinear(3, 3)}),
			"has a different model: the parameter 1.weight f32[3 3], where rank 0 has no more variables",
		},
	} {
		if want := fmt.Sprintf("rank %d %s", last, c.want); c.err == nil || !strings.Contains(c.err.Error(), want) {
			return fmt.Errorf("got the error %q, want one with %q", fmt.Sprint(c.err), want)
		}
	}
	return agree(object{"a": 1, "b": 2}, struct {
		B int `json:"b"`
		A int `json:"a"`
	}{2, 1})
}

func TestDisagreementsNameTheRank(t *testing.T) {
	if err := together(t, "cpu", 3, disagreements); err != nil {
		t.Error(err)
	}
}

func TestMisuse(t *testing.T) {
	ctx, eng := t.Context(), enginetest.Open(t, "cpu")
	g := must(dist.Join(ctx, eng))
	if g.Rank() != 0 || g.Size() != 1 {
		t.Fatalf("with no launcher this is rank %d of %d", g.Rank(), g.Size())
	}
	second := func(_ any, err error) error { return err }
	idle := func(context.Context, *dist.Group) error { return nil }
	for want, err := range map[string]error{
		"the array is nil":                 second(g.AllReduce(ctx, nil, dist.Sum)),
		"not Sum, Max or Min":              second(g.AllReduce(ctx, kiln.Scalar(1), 7)),
		"cast it to a number":              second(g.AllReduce(ctx, kiln.Scalar(true), dist.Sum)),
		"from rank 1, in a group of 1":     second(g.Broadcast(ctx, kiln.Scalar(1), 1)),
		"options: json: unsupported":       g.Agree(ctx, "options", idle),
		"variables is nil":                 g.Share(ctx, nil),
		"the engine is nil":                second(dist.Join(ctx, nil)),
		"Timeout: 1ms is less than 1s":     second(dist.Join(ctx, eng, dist.Timeout(1e6))),
		"not a host and a port":            second(dist.Join(ctx, eng, dist.Address("localhost"))),
		"needs at least 16":                second(dist.Join(ctx, eng, dist.Token("short"))),
		"BucketBytes: 0 is less than 1":    second(dist.Join(ctx, eng, dist.BucketBytes(0))),
		"Join has no option BlockMomentum": second(dist.Join(ctx, eng, dist.BlockMomentum(0))),
		"1 is not from 0 up to 1":          second(dist.NewAverager(g, kiln.Vars(nil), dist.BlockMomentum(1))),
		"Run has no option Address":        dist.Run(ctx, []*kiln.Engine{eng}, idle, dist.Address("localhost:1")),
		"at least one engine":              dist.Run(ctx, nil, idle),
		"0 and 1 have the same engine":     dist.Run(ctx, []*kiln.Engine{eng, eng}, idle, dist.Logger(nil)),
	} {
		wantText(t, err, want)
	}
	same("the sum of one", must(g.AllReduce(ctx, kiln.Scalar(3), dist.Sum)), kiln.Scalar(3))
	check(g.Close())
	check(g.Close())
	wantText(t, g.Barrier(ctx), "closed")
	t.Setenv("KILN_TIMEOUT", "90")
	wantText(t, second(dist.Join(ctx, eng)), "KILN_TIMEOUT", "90s")
}
