package cuda_test

import (
	"bytes"
	"encoding/json"
	"regexp"
	"testing"

	"github.com/kiln/kiln/cuda"
)

func TestProfile(t *testing.T) {
	c := open(t)
	s, other := c.Stream(), must(c.NewStream())(t)
	x := floats(t, s, 100)
	ok(t, slowFill(s, x, 1))

	p := must(c.StartProfile())(t)
	fails(t, second(c.StartProfile()), "already")
	for range 300 { // more than it leaves pending
		ok(t, s.Launch(axpy, cuda.Elementwise(100), 100, 0.0, x, x))
	}
	g := must(c.Capture(func(s *cuda.Stream) error { return slowFill(s, x, 2) }))(t)
	ok(t, g.Launch(other), x.Read(t.Context(), other, make([]float32, 100)), p.Stop(), x.Zero(s))
	is(t, p.Stop(), cuda.ErrClosed)

	var table, trace bytes.Buffer
	ok(t, p.WriteTable(&table), p.WriteTrace(&trace))
	t.Logf("\n%s", &table)
	for _, row := range []string{`300 +\S+ +axpy`, `1 +\S+ +graph`, `1 +\S+ +copy to host`} {
		if !regexp.MustCompile(`% +\S+ +` + row + ` +profile_test\.go:\d+\n`).Match(table.Bytes()) {
			t.Errorf("the table lacks %q", row)
		}
	}
	var file struct {
		TraceEvents []struct {
			Ph      string
			Tid     int
			Ts, Dur float64
		}
	}
	ok(t, json.Unmarshal(trace.Bytes(), &file))
	spans, starts := map[int]int{}, map[int]float64{}
	for _, e := range file.TraceEvents {
		if e.Ph == "X" {
			if e.Dur < 0 || e.Ts < starts[e.Tid] {
				t.Fatalf("the span %+v follows one at %v", e, starts[e.Tid])
			}
			spans[e.Tid]++
			starts[e.Tid] = e.Ts
		}
	}
	equal(t, []int{len(spans), spans[1], spans[2]}, []int{2, 300, 2})
}

func TestCloseEndsTheProfile(t *testing.T) {
	c := openOwned(t, "cuda:0")
	p := must(c.StartProfile())(t)
	var table bytes.Buffer
	ok(t, slowFill(c.Stream(), floats(t, c.Stream(), 1), 1), c.Close(), p.WriteTable(&table))
	if !bytes.Contains(table.Bytes(), []byte("fill")) {
		t.Errorf("got:\n%s", &table)
	}
}
