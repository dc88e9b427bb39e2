package kio

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/kiln/kiln/internal/format/atomicfile"
)

// Output is a name opened for writing, with no buffer. Its errors name it.
type Output struct {
	// Regular says that the output is a regular file, so that nobody is waiting for each write.
	Regular bool

	label string
	w     io.Writer
	close func() error
}

func (e Env) stdout() io.Writer { return cmp.Or[io.Writer](e.Stdout, os.Stdout) }

// Create opens n for writing.
func Create(ctx context.Context, n Name, env Env) (*Output, error) {
	out := &Output{label: "standard output", w: env.stdout()}
	switch n.Kind {
	case Command:
		out.label = strconv.Quote("| " + n.Path)
		c, err := startCommand(ctx, n.Path, env, true)
		if err != nil {
			return nil, out.explain(err)
		}
		out.w, out.close = c, c.wait
	case File:
		out.label = n.Path
		f, err := os.OpenFile(n.Path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
		if err != nil {
			return nil, out.explain(err)
		}
		info, err := f.Stat()
		out.w, out.close, out.Regular = f, f.Close, err == nil && info.Mode().IsRegular()
	}
	return out, nil
}

func (o *Output) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("writing %s: %w", o.label, withoutPath(err))
}

func (o *Output) Write(p []byte) (int, error) {
	n, err := o.w.Write(p)
	return n, o.explain(err)
}

// Close finishes the output: it waits for a command, and reports its failure. Standard output stays open.
func (o *Output) Close() error {
	finish := o.close
	o.close = nil
	if finish == nil {
		return nil
	}
	return o.explain(finish())
}

// WriteTo calls write with the output that an extended file name stands for. A file is written whole or not at all.
func WriteTo(ctx context.Context, name string, env Env, write func(io.Writer) error) error {
	n, err := ParseOutput(name)
	if err != nil {
		return err
	}
	if n.Kind == File && n.Path != "/dev/stdout" {
		return atomicfile.Write(n.Path, write)
	}
	out, err := Create(ctx, n, env)
	if err != nil {
		return err
	}
	return cmp.Or(write(out), out.Close())
}

// WriteFile writes v as the one object of an extended file name.
func WriteFile[T any](ctx context.Context, name string, codec *Codec[T], v *T, binary bool, env Env) error {
	return WriteTo(ctx, name, env, func(dst io.Writer) error {
		w := NewWriter(dst, binary)
		return cmp.Or(codec.Write(w, v), w.Flush())
	})
}
