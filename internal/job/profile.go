package job

import (
	"bufio"
	"strings"

	"github.com/kiln/kiln"
)

// TraceFile returns the output of --profile.
func TraceFile(path string, overwrite bool) Output {
	return Output{Flag: "--profile", Path: path, Overwrite: overwrite, What: "a trace",
		Matches: func(r *bufio.Reader) bool {
			const start = `{"traceEvents":`
			head, _ := r.Peek(len(start))
			return string(head) == start
		}}
}

// EndProfile stops a profile, prints and returns its table, and writes its trace.
func EndProfile(con *Console, p *kiln.Profile, trace Output) (string, error) {
	p.Stop()
	var table strings.Builder
	if err := p.WriteTable(&table); err != nil {
		return "", err
	}
	con.Printf("%s", strings.TrimRight(table.String(), "\n"))
	return table.String(), trace.Write(p.WriteTrace)
}
