package kio

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Input is an opened name. It undoes gzip and UTF-16, which it tells by their first bytes.
// If a command fails, reading gives a [CommandError] in place of [io.EOF].
// Its errors leave it to the caller to say which name they are about.
type Input struct {
	// Seekable says that the name is a regular file whose bytes are read just as they are stored.
	Seekable bool

	ctx     context.Context
	r       io.Reader
	file    *os.File
	command *command
}

func (e Env) stdin() io.Reader { return cmp.Or[io.Reader](e.Stdin, os.Stdin) }

// Open opens n at its offset, which counts decompressed bytes. It waits for the first byte.
func Open(ctx context.Context, n Name, env Env) (*Input, error) {
	in := &Input{ctx: ctx}
	if err := in.open(n, env); err != nil {
		_ = in.Close()
		return nil, err
	}
	return in, nil
}

func (in *Input) open(n Name, env Env) (err error) {
	var size int64
	switch n.Kind {
	case Standard:
		in.r = env.stdin()
	case Command:
		in.command, err = startCommand(in.ctx, n.Path, env, false)
		in.r = in.command
	default:
		in.file, size, err = OpenFile(n.Path)
		in.r = in.file
	}
	if err != nil {
		return err
	}
	var plain bool
	in.r, plain, err = decode(in.r)
	if err != nil {
		return err
	}
	in.Seekable = plain && n.Kind == File && size >= 0
	switch {
	case n.Offset == 0:
	case in.Seekable && n.Offset < size:
		in.r = io.NewSectionReader(in.file, n.Offset, size-n.Offset)
	case in.Seekable:
		return PastEnd(n.Offset, size)
	default:
		size, err = io.CopyN(io.Discard, in.r, n.Offset)
		if errors.Is(err, io.EOF) {
			return PastEnd(n.Offset, size)
		}
	}
	return err
}

// PastEnd is the error for an offset that lies beyond a file of the given size.
func PastEnd(offset, size int64) error {
	return fmt.Errorf("the offset %d lies beyond the file's %d bytes: %w, or the list was made for another file",
		offset, size, ErrCutOff)
}

// OpenFile opens a file to read, and returns its size, or -1 if it is not a regular file.
// Its errors leave out the path.
func OpenFile(path string) (f *os.File, size int64, err error) {
	f, err = os.Open(path)
	if err != nil {
		if errors.Is(err, fs.ErrNotExist) && strings.Contains(path, "|") {
			return nil, 0, fmt.Errorf(`%w; if this is a command, end it with "|"`, withoutPath(err))
		}
		return nil, 0, withoutPath(err)
	}
	info, err := f.Stat()
	if err == nil && info.IsDir() {
		err = errors.New("this is a folder, not a file")
	}
	if err != nil {
		_ = f.Close()
		return nil, 0, withoutPath(err)
	}
	if !info.Mode().IsRegular() {
		return f, -1, nil
	}
	return f, info.Size(), nil
}

func withoutPath(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	return err
}

// Encoded reports whether data that starts with these two bytes is gzip or UTF-16.
func Encoded(start []byte) bool {
	return string(start) == gzipMark || string(start) == "\xff\xfe" || string(start) == "\xfe\xff"
}

const gzipMark = "\x1f\x8b"

// Decode returns the plain bytes of src, which may be gzip or UTF-16.
func Decode(src io.Reader) (io.Reader, error) {
	r, _, err := decode(src)
	return r, err
}

func decode(src io.Reader) (r io.Reader, plain bool, err error) {
	buffered := bufio.NewReader(src)
	start, err := buffered.Peek(2)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, false, err
	case !Encoded(start):
		return buffered, true, nil
	case string(start) != gzipMark:
		return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop)), false, nil
	}
	unzipped, err := gzip.NewReader(buffered)
	if err != nil {
		return nil, false, gzipError(err)
	}
	return gzipReader{unzipped}, false, nil
}

type gzipReader struct{ r io.Reader }

func (g gzipReader) Read(p []byte) (int, error) {
	n, err := g.r.Read(p)
	return n, gzipError(err)
}

func gzipError(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("gzip: %w", ErrCutOff)
	}
	return err
}

func (in *Input) Read(p []byte) (int, error) {
	if err := in.ctx.Err(); err != nil {
		return 0, err
	}
	return in.r.Read(p)
}

// Finish reads what is left of a command's output or of gzipped data, to learn whether it ended well.
func (in *Input) Finish() error {
	if _, zipped := in.r.(gzipReader); !zipped && in.command == nil {
		return nil
	}
	_, err := io.Copy(io.Discard, in)
	return err
}

// Close releases the input, and stops a command that is still running. Standard input stays open.
func (in *Input) Close() error {
	if in.command != nil {
		in.command.abandon()
	}
	if f := in.file; f != nil {
		in.file = nil
		return f.Close()
	}
	return nil
}

// ReadFrom opens n, calls read with its contents, and closes it. Its errors name n.
func ReadFrom(ctx context.Context, n Name, env Env, read func(*Reader) error) error {
	in, err := Open(ctx, n, env)
	if err == nil {
		defer in.Close()
		err = read(NewReader(in))
		if err == nil {
			err = in.Finish()
		}
	}
	if err != nil {
		return fmt.Errorf("%v: %w", n, err)
	}
	return nil
}

// ReadFile reads the one object that an extended file name holds.
func ReadFile[T any](ctx context.Context, name string, codec *Codec[T], env Env) (v T, err error) {
	n, err := ParseInput(name)
	if err != nil {
		return v, err
	}
	err = ReadFrom(ctx, n, env, func(r *Reader) error {
		if err := codec.Read(r, &v); err != nil {
			return err
		}
		clipped, err := codec.Crop(&v, n.Range)
		if clipped {
			env.Warnf("%v: the range %v runs past the last row", n, n.Range)
		}
		return err
	})
	return v, err
}
