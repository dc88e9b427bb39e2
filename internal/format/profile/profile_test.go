package profile

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func sample() *Recorder {
	r := new(Recorder)
	r.Add(Span{"relu", "", "cpu", 0, 250 * time.Microsecond})
	r.Add(Span{`mat"mul`, "model.go:42", "gpu", 1500 * time.Nanosecond, 500 * time.Microsecond})
	r.Add(Span{`mat"mul`, "model.go:42", "gpu", time.Millisecond, time.Millisecond})
	r.Add(Span{`mat"mul`, "model.go:7", "cpu", time.Millisecond, 250 * time.Microsecond})
	return r
}

func TestTable(t *testing.T) {
	const want = `  share  total ms  calls  mean µs  op       source
  75.0%     1.500      2    750.0  mat"mul  model.go:42
  12.5%     0.250      1    250.0  mat"mul  model.go:7
  12.5%     0.250      1    250.0  relu
`
	var got strings.Builder
	if err := sample().WriteTable(&got); err != nil || got.String() != want {
		t.Errorf("got %v and\n%s", err, &got)
	}
}

func trace(t *testing.T, r *Recorder) []event {
	t.Helper()
	var text strings.Builder
	var file struct{ TraceEvents []event }
	if err := errors.Join(r.WriteTrace(&text), json.Unmarshal([]byte(text.String()), &file)); err != nil {
		t.Fatal(err)
	}
	return file.TraceEvents
}

func TestTrace(t *testing.T) {
	want := []event{
		{"process_name", "M", 1, 0, 0, 0, map[string]string{"name": "kiln"}},
		{"thread_name", "M", 1, 1, 0, 0, map[string]string{"name": "cpu"}},
		{"relu", "X", 1, 1, 0, 250, nil},
		{"thread_name", "M", 1, 2, 0, 0, map[string]string{"name": "gpu"}},
		{`mat"mul`, "X", 1, 2, 1.5, 500, map[string]string{"source": "model.go:42"}},
		{`mat"mul`, "X", 1, 2, 1000, 1000, map[string]string{"source": "model.go:42"}},
		{`mat"mul`, "X", 1, 1, 1000, 250, map[string]string{"source": "model.go:7"}},
	}
	if diff := cmp.Diff(want, trace(t, sample())); diff != "" {
		t.Error(diff)
	}
}

func TestNilRecordsNothing(t *testing.T) {
	var r *Recorder
	r.Add(Span{Name: "x"})
	if r.Rows() != nil || len(trace(t, r)) != 1 {
		t.Error("a nil recorder has spans")
	}
}

func TestTableOutlastsTheTrace(t *testing.T) {
	r := &Recorder{spans: make([]Span, maxSpans-1, maxSpans)}
	for range 3 {
		r.Add(Span{Name: "x", Duration: 1})
	}
	if len(r.spans) != maxSpans || r.dropped != 2 || r.Rows()[0].Calls != 3 {
		t.Errorf("kept %d spans, dropped %d, and counted %+v", len(r.spans), r.dropped, r.Rows())
	}
}

func TestWriteErrors(t *testing.T) {
	reader, w := io.Pipe()
	if err := reader.Close(); err != nil {
		t.Fatal(err)
	}
	for _, err := range []error{sample().WriteTable(w), sample().WriteTrace(w)} {
		if !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("got %v", err)
		}
	}
}
