package cli

import (
	"bufio"
	"errors"
	"path/filepath"
	"strings"

	"github.com/kiln/kiln"
)

// traceFile returns the output of --profile.
func traceFile(path string, overwrite bool) output {
	const start = `{"traceEvents":`
	return output{flag: "--profile", path: path, overwrite: overwrite, what: "a trace", earlier: func(r *bufio.Reader) bool {
		head, _ := r.Peek(len(start))
		return string(head) == start
	}}
}

// checkProfile fails before any work is done if a trace is asked for and could not be written.
func checkProfile(trace output) error {
	if trace.path == "" {
		return nil
	}
	return trace.checkWritable()
}

// profiled runs work under a profile, prints its table, and writes its trace to a file.
func profiled(con *console, eng *kiln.Engine, trace output, work func() error) error {
	p, err := eng.StartProfile()
	if err != nil {
		return err
	}
	err = work()
	_, writing := writeProfile(con, p, trace)
	return errors.Join(err, writing)
}

// firstEpochProfile covers the first epoch that a command trains, unless it has no path.
type firstEpochProfile struct {
	con   *console
	eng   *kiln.Engine
	trace output

	running *kiln.Profile
	err     error
}

func (f *firstEpochProfile) start() {
	if f.trace.path != "" && f.running == nil {
		f.running, f.err = f.eng.StartProfile()
	}
}

// finish returns the profile's table, or "" after any epoch but the first.
func (f *firstEpochProfile) finish() (string, error) {
	running := f.running
	if f.running = nil; running == nil {
		return "", f.err
	}
	return writeProfile(f.con, running, f.trace)
}

func writeProfile(con *console, p *kiln.Profile, trace output) (string, error) {
	p.Stop()
	var table strings.Builder
	if err := p.WriteTable(&table); err != nil {
		return "", err
	}
	con.printf("%s", strings.TrimRight(table.String(), "\n"))
	return table.String(), trace.write(p.WriteTrace)
}

// withSuffix adds to a file's name, before its ending.
func withSuffix(path, suffix string) string {
	ending := filepath.Ext(path)
	return strings.TrimSuffix(path, ending) + suffix + ending
}
