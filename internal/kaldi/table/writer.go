package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// Writer writes a table: an archive ("ark:"), an archive and its list ("ark,scp:"), or one file
// an entry, at the names that an existing list gives ("scp:").
//
// Entries for a pipe are sent at once, unless the option "nf" is given; those for a file are buffered,
// unless "f" is.
type Writer[T any] struct {
	ctx   context.Context
	codec *kio.Codec[T]
	spec  writeSpec
	env   kio.Env

	archive, list *sink
	path          string            // of the archive, for the list
	places        map[string]string // of each key, under "scp:"
	err           error
}

// sink is a buffered output.
type sink struct {
	*kio.Writer
	out *kio.Output
}

// Create starts the table that a wspecifier names.
func Create[T any](ctx context.Context, wspecifier string, codec *kio.Codec[T], env kio.Env) (*Writer[T], error) {
	spec, err := parseWrite(wspecifier)
	if err != nil {
		return nil, err
	}
	w := &Writer[T]{ctx: ctx, codec: codec, spec: spec, env: env}
	if spec.hasArchive {
		err = w.createArchive()
	} else {
		err = w.readPlaces()
	}
	if err != nil {
		_ = w.Close()
		return nil, err
	}
	return w, nil
}

func (w *Writer[T]) createArchive() error {
	name, err := kio.ParseOutput(w.spec.archive)
	if err != nil {
		return err
	}
	if !w.spec.hasList {
		w.archive, err = w.createSink(name, !w.spec.text)
		return err
	}
	list, err := kio.ParseOutput(w.spec.list)
	switch {
	case err != nil:
		return err
	case name.Kind != kio.File:
		return fmt.Errorf("a list cannot point into %q; write the archive to a file", w.spec.archive)
	case name == list:
		return fmt.Errorf("the archive and its list are both named %s", name.Path)
	}
	w.path = name.Path
	w.archive, err = w.createSink(name, !w.spec.text)
	if err == nil {
		w.list, err = w.createSink(list, false)
	}
	return err
}

func (w *Writer[T]) createSink(name kio.Name, binary bool) (*sink, error) {
	out, err := kio.Create(w.ctx, name, w.env)
	if err != nil {
		return nil, err
	}
	w.spec.flush = w.spec.flush || !out.Regular && !w.spec.noFlush
	return &sink{kio.NewWriter(out, binary), out}, nil
}

func (w *Writer[T]) readPlaces() error {
	name, err := kio.ParseInput(w.spec.list)
	if err != nil {
		return err
	}
	scan, err := openScanner(w.ctx, readSpec{name: name, list: true}, w.env)
	if err != nil {
		return err
	}
	defer scan.in.Close()
	for w.places = map[string]string{}; ; {
		place, err := scan.nextLine()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if w.places[scan.key] != "" {
			return scan.explain(errDuplicate)
		}
		if err := w.checkPlace(place); err != nil {
			return scan.explain(err)
		}
		w.places[scan.key] = place
	}
}

func (w *Writer[T]) checkPlace(place string) error {
	if in, err := kio.ParseInput(place); err == nil && in.Offset > 0 {
		return fmt.Errorf(`%s lies inside an archive and cannot be written; make a new table with "ark,scp:"`, place)
	}
	name, err := kio.ParseOutput(place)
	if err != nil {
		return err
	}
	return w.env.Permit(name)
}

// Write adds an entry. Any error is final, and later calls repeat it.
func (w *Writer[T]) Write(key string, v *T) error {
	w.err = cmp.Or(w.err, w.ctx.Err(), kio.CheckKey(key))
	if w.err != nil {
		return w.err
	}
	if err := w.write(key, v); err != nil {
		w.err = fmt.Errorf("utterance %s: %w", key, err)
	}
	return w.err
}

func (w *Writer[T]) write(key string, v *T) error {
	if w.archive == nil {
		switch place := w.places[key]; {
		case place != "":
			return kio.WriteFile(w.ctx, place, w.codec, v, !w.spec.text, w.env)
		case w.spec.permissive:
			return nil
		}
		return fmt.Errorf(`the list %s does not say where to write it; to make a new list, use "ark,scp:"`, w.spec.list)
	}
	w.archive.Token(key)
	offset := w.archive.Offset()
	if err := w.codec.Write(w.archive.Writer, v); err != nil {
		return err
	}
	if w.list != nil {
		w.list.Token(key)
		w.list.Text(w.path + ":" + strconv.FormatInt(offset, 10) + "\n")
		if err := w.list.Err(); err != nil {
			return err
		}
	}
	if w.spec.flush {
		return w.Flush()
	}
	return nil
}

// Flush sends what is buffered.
func (w *Writer[T]) Flush() error {
	for _, s := range []*sink{w.archive, w.list} {
		if s != nil && w.err == nil {
			w.err = s.Flush()
		}
	}
	return w.err
}

// Close finishes the table. Only if it returns nil is the table whole.
func (w *Writer[T]) Close() error {
	if errors.Is(w.err, errClosed) {
		return nil
	}
	err := w.err
	for _, s := range []*sink{w.archive, w.list} {
		if s != nil {
			err = cmp.Or(err, s.Flush(), s.out.Close())
		}
	}
	w.err = errClosed
	return err
}
