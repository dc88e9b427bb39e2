package profile

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
)

// event is an entry of the Trace Event Format. Its times are microseconds.
type event struct {
	Name     string            `json:"name"`
	Phase    string            `json:"ph"`
	Process  int               `json:"pid"`
	Thread   int               `json:"tid"`
	Start    float64           `json:"ts"`
	Duration float64           `json:"dur"`
	Args     map[string]string `json:"args,omitempty"`
}

// WriteTrace writes the first million spans as JSON for Perfetto and chrome://tracing, a row for each track.
func (r *Recorder) WriteTrace(w io.Writer) error {
	var spans []Span
	title := "kiln"
	if r != nil {
		r.mu.Lock()
		spans = r.spans // only ever appended to
		if r.dropped > 0 {
			title = fmt.Sprintf("kiln (%d later spans left out)", r.dropped)
		}
		r.mu.Unlock()
	}

	out := bufio.NewWriter(w) // it keeps its first error for Flush
	separator := `{"traceEvents":[`
	emit := func(e event) {
		e.Process = 1
		text, _ := json.Marshal(e) // strings and finite numbers cannot fail
		fmt.Fprintf(out, "%s\n%s", separator, text)
		separator = ","
	}
	emit(event{Name: "process_name", Phase: "M", Args: map[string]string{"name": title}})
	threads := map[string]int{}
	for _, s := range spans {
		if threads[s.Track] == 0 {
			threads[s.Track] = len(threads) + 1
			emit(event{
				Name: "thread_name", Phase: "M", Thread: threads[s.Track], Args: map[string]string{"name": s.Track},
			})
		}
		e := event{
			Name: s.Name, Phase: "X", Thread: threads[s.Track], Start: micros(s.Start), Duration: micros(s.Duration),
		}
		if s.Pos != "" {
			e.Args = map[string]string{"source": s.Pos}
		}
		emit(e)
	}
	fmt.Fprint(out, "\n]}\n")
	return out.Flush()
}
