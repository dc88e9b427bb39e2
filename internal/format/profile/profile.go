// Package profile collects timed spans, and writes them as a table or as a trace that Perfetto opens.
//
// A [Recorder] is safe from many goroutines and copies what it is given. A nil one records nothing.
package profile

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
)

// maxSpans bounds the trace, and so a recorder's memory. The table counts every span.
const maxSpans = 1 << 20

// Span is one piece of work.
type Span struct {
	Name     string        // what ran
	Pos      string        // the user's line, such as "model.go:42"; may be empty
	Track    string        // where it ran: a stream or a thread. Spans on one track must not partly overlap
	Start    time.Duration // from any one origin
	Duration time.Duration
}

// Row is the total of the spans with one name and position.
type Row struct {
	Name, Pos string
	Calls     int
	Time      time.Duration
	Share     float64 // of the time of all spans, from 0 to 1
}

// Recorder holds spans. The zero value is empty and ready.
type Recorder struct {
	mu      sync.Mutex
	spans   []Span
	dropped int
	rows    map[[2]string]Row
}

// Add records a span.
func (r *Recorder) Add(s Span) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.spans) < maxSpans {
		r.spans = append(r.spans, s)
	} else {
		r.dropped++
	}
	if r.rows == nil {
		r.rows = map[[2]string]Row{}
	}
	key := [2]string{s.Name, s.Pos}
	row := r.rows[key]
	r.rows[key] = Row{Name: s.Name, Pos: s.Pos, Calls: row.Calls + 1, Time: row.Time + s.Duration}
}

// Rows returns the totals, the longest first.
func (r *Recorder) Rows() []Row {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var rows []Row
	var total time.Duration
	for _, row := range r.rows {
		rows = append(rows, row)
		total += row.Time
	}
	for i := range rows {
		rows[i].Share = float64(rows[i].Time) / float64(max(total, 1))
	}
	slices.SortFunc(rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(b.Time, a.Time), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pos, b.Pos))
	})
	return rows
}

// WriteTable writes [Recorder.Rows] for people to read.
func (r *Recorder) WriteTable(w io.Writer) error {
	rows := r.Rows()
	width := len("op")
	for _, row := range rows {
		width = max(width, len(row.Name))
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "share\ttotal ms\tcalls\tmean µs\t  %-*s  source\n", width, "op")
	for _, row := range rows {
		what := strings.TrimRight(fmt.Sprintf("%-*s  %s", width, row.Name, row.Pos), " ")
		fmt.Fprintf(table, "%.1f%%\t%.3f\t%d\t%.1f\t  %s\n",
			100*row.Share, micros(row.Time)/1e3, row.Calls, micros(row.Time)/float64(row.Calls), what)
	}
	return table.Flush()
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
