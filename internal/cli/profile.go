package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/atomicfile"
	"github.com/kiln/kiln/internal/kaldi/outfile"
	"github.com/kiln/kiln/train"
)

// checkProfile fails before any work is done if a trace is asked for and could not be written.
func checkProfile(path string) error {
	if path == "" {
		return nil
	}
	if err := outfile.Check(path); err != nil {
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
	return errors.Join(err, writeProfile(con, p, path))
}

// firstEpochProfile covers the first epoch of a training run, unless it has no path. Its methods are the loop's hooks.
type firstEpochProfile struct {
	con  *console
	eng  *kiln.Engine
	path string

	running *kiln.Profile
	err     error
}

func (f *firstEpochProfile) start(p train.Progress) {
	if f.path != "" && p.Epoch == 0 && p.Done {
		f.running, f.err = f.eng.StartProfile()
	}
}

func (f *firstEpochProfile) finish(r train.Report) error {
	if f.running == nil || r.Epoch != 1 {
		return f.err
	}
	return writeProfile(f.con, f.running, f.path)
}

func writeProfile(con *console, p *kiln.Profile, path string) error {
	p.Stop()
	var table strings.Builder
	if err := p.WriteTable(&table); err != nil {
		return err
	}
	con.printf("%s", strings.TrimRight(table.String(), "\n"))
	return atomicfile.Write(path, p.WriteTrace)
}

// withSuffix adds to a file's name, before its ending.
func withSuffix(path, suffix string) string {
	ending := filepath.Ext(path)
	return strings.TrimSuffix(path, ending) + suffix + ending
}
