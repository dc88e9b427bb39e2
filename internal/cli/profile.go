package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/atomicfile"
)

// checkProfile fails before any work is done if a trace is asked for and could not be written.
func checkProfile(path string) error {
	if path == "" {
		return nil
	}
	if err := atomicfile.Check(path); err != nil {
		return fmt.Errorf("--profile: %w", err)
	}
	return nil
}

// profiled runs work under a profile, prints its table, and writes its trace to a file.
func profiled(con *console, eng *kiln.Engine, path string, work func() error) error {
	p, err := eng.StartProfile()
	if err != nil {
		return err
	}
	err = work()
	_, writing := writeProfile(con, p, path)
	return errors.Join(err, writing)
}

// firstEpochProfile covers the first epoch that a command trains, unless it has no path.
type firstEpochProfile struct {
	con  *console
	eng  *kiln.Engine
	path string

	running *kiln.Profile
	err     error
}

func (f *firstEpochProfile) start() {
	if f.path != "" && f.running == nil {
		f.running, f.err = f.eng.StartProfile()
	}
}

// finish returns the profile's table, or "" after any epoch but the first.
func (f *firstEpochProfile) finish() (string, error) {
	running := f.running
	if f.running = nil; running == nil {
		return "", f.err
	}
	return writeProfile(f.con, running, f.path)
}

func writeProfile(con *console, p *kiln.Profile, path string) (string, error) {
	p.Stop()
	var table strings.Builder
	if err := p.WriteTable(&table); err != nil {
		return "", err
	}
	con.printf("%s", strings.TrimRight(table.String(), "\n"))
	return table.String(), atomicfile.Write(path, p.WriteTrace)
}

// withSuffix adds to a file's name, before its ending.
func withSuffix(path, suffix string) string {
	ending := filepath.Ext(path)
	return strings.TrimSuffix(path, ending) + suffix + ending
}
