package table

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// scanner walks the entries of an archive or the lines of a list.
type scanner struct {
	spec readSpec
	env  kio.Env
	in   *kio.Input
	r    *kio.Reader
	key  string // of the current entry
	line int    // in a list
}

func openScanner(ctx context.Context, spec readSpec, env kio.Env) (*scanner, error) {
	in, err := kio.Open(ctx, spec.name, env)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", spec.name, err)
	}
	return &scanner{spec: spec, env: env, in: in, r: kio.NewReader(in)}, nil
}

// explain says where in the table err arose.
func (s *scanner) explain(err error) error {
	if s.spec.list {
		return fmt.Errorf("%v, line %d, utterance %s: %w", s.spec.name, s.line, s.key, err)
	}
	return fmt.Errorf("%v, utterance %s: %w", s.spec.name, s.key, err)
}

// nextEntry moves to an archive's next entry and calls read at its object. At the end it returns io.EOF.
func (s *scanner) nextEntry(read func() error) error {
	key, err := s.r.Key()
	switch {
	case errors.Is(err, io.EOF):
		return io.EOF
	case err != nil && s.key == "":
		err = fmt.Errorf("%v: %w", s.spec.name, err)
	case err != nil:
		err = fmt.Errorf("%v, after utterance %s: %w", s.spec.name, s.key, err)
	default:
		s.key = key
		err = read()
		if err == nil {
			return nil
		}
		err = s.explain(err)
	}
	if _, failed := errors.AsType[*kio.CommandError](err); failed || !s.forgives(err) {
		return err
	}
	// An archive cannot be picked up again after damage, but the command behind it must still end well.
	if _, failed := errors.AsType[*kio.CommandError](s.in.Finish()); failed {
		return fmt.Errorf("%v: %w", s.spec.name, s.in.Finish())
	}
	s.env.Warnf(`%v (under the option "p", the archive ends here)`, err)
	return io.EOF
}

// forgives reports whether the option "p" covers err. It covers bad data, but not a cancellation or a
// failure of the temporary file.
func (s *scanner) forgives(err error) bool {
	_, spooling := errors.AsType[spoolError](err)
	return s.spec.permissive && !spooling && !errors.Is(err, context.Canceled) &&
		!errors.Is(err, context.DeadlineExceeded)
}

// nextLine moves to a list's next line, and returns what follows the key. At the end it returns io.EOF.
func (s *scanner) nextLine() (string, error) {
	for {
		line, err := s.r.Line()
		s.line++
		switch {
		case errors.Is(err, io.EOF):
			return "", io.EOF
		case err != nil:
			return "", fmt.Errorf("%v, line %d: %w", s.spec.name, s.line, err)
		case len(line) == 0:
			continue
		}
		cut := bytes.IndexAny(line, kio.Spaces)
		if cut < 0 {
			return "", fmt.Errorf("%v, line %d: %.60q is not a key and then a file name", s.spec.name, s.line, line)
		}
		rest := bytes.TrimLeft(line[cut:], kio.Spaces)
		if rest[0] == '[' && (len(rest) == 1 || rest[1] == ' ') || bytes.IndexByte(line, 0) >= 0 {
			return "", fmt.Errorf(`%v, line %d: this is an archive, not a list of files; read it with "ark:"`,
				s.spec.name, s.line)
		}
		s.key = string(line[:cut])
		if err := kio.CheckKey(s.key); err != nil {
			return "", fmt.Errorf("%v, line %d: %w", s.spec.name, s.line, err)
		}
		return string(rest), nil
	}
}

// nextListed moves to a list's next line whose object visit accepts. At the end it returns io.EOF.
func (s *scanner) nextListed(visit func(kio.Name) error) error {
	for {
		text, err := s.nextLine()
		if err != nil {
			return err
		}
		name, err := kio.ParseInput(text)
		if err == nil {
			err = s.env.Permit(name)
		}
		if err != nil {
			return s.explain(err)
		}
		err = visit(name)
		if err == nil {
			return nil
		}
		if errors.Is(err, fs.ErrNotExist) && name.Kind == kio.File {
			err = fmt.Errorf("%w; %s", err, s.adviseOnPath(name.Path))
		}
		if !s.forgives(err) {
			return s.explain(err)
		}
		s.env.Warnf(`%v (skipped under the option "p")`, s.explain(err))
	}
}

// adviseOnPath gives the cure for a listed path that does not resolve.
func (s *scanner) adviseOnPath(path string) string {
	if filepath.IsAbs(path) {
		return "if the data has moved, correct the paths in the list"
	}
	here, _ := os.Getwd()
	advice := fmt.Sprintf("paths in a list are relative to the working folder (%s), not to the list, so ", here)
	if list, err := filepath.Abs(s.spec.name.Path); err == nil && s.spec.name.Kind == kio.File {
		for dir, below := filepath.Dir(list), list; dir != below; dir, below = filepath.Dir(dir), dir {
			if _, err := os.Stat(filepath.Join(dir, path)); err == nil {
				return advice + "run from " + dir + " or make them absolute"
			}
		}
	}
	return advice + "run from the folder where it was made or make them absolute"
}

// readPart reads an object and cuts it down to its range.
func readPart[T any](r *kio.Reader, codec *kio.Codec[T], v *T, key string, part kio.Range, env kio.Env) error {
	if err := codec.Read(r, v); err != nil {
		return err
	}
	clipped, err := codec.Crop(v, part)
	if clipped {
		env.Warnf("utterance %s: the range %v runs past the last row, and is cut short", key, part)
	}
	return err
}
