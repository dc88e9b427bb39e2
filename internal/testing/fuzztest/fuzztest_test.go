package fuzztest

import "testing"

type witness struct {
	testing.TB
	failed bool
}

func (w *witness) Fatalf(string, ...any) { w.failed = true }

var kept []byte

func TestBounded(t *testing.T) {
	for most, want := range map[int]bool{0: true, 8 << 20: false} {
		w := &witness{TB: t}
		Bounded(w, most, func() { kept = make([]byte, 8<<20) })
		if w.failed != want {
			t.Errorf("%d bytes under a bound of %d: failed is %v", len(kept), most, w.failed)
		}
	}
}

func TestConfined(t *testing.T) {
	for text, want := range map[string]bool{
		"a x.ark:12[0:1]": true, "<NnetProto> </NnetProto>": true,
		"a /x": false, "a ..": false, `a \x`: false, "a <//x": false, "a </../x": false,
	} {
		if Confined([]byte(text)) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}
