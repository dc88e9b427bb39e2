package textjob

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/pretrained"
)

// inputFlags say which texts a command reads, and how much of each.
type inputFlags struct {
	JSONL     bool     `name:"jsonl" help:"${text_jsonl}"`
	MaxLength *int     `min:"1" placeholder:"N" help:"${text_length}"`
	Files     []string `arg:"" optional:"" help:"${text_files}"`
}

// line is one text or a pair, or else the error that ends the input.
type line struct {
	place string // file:line
	texts []string
	err   error
}

const maxLine = 64 << 20

// check finds a missing file before any model is loaded.
func (f *inputFlags) check() error {
	for _, path := range f.Files {
		if job.IsFolder(path) {
			return fmt.Errorf("%s is a folder, and not a file of texts", path)
		}
		if _, err := os.Stat(path); err != nil && path != "-" {
			return err
		}
	}
	return nil
}

// read sends the lines of all the files, until the first error or the end of the context.
func (f *inputFlags) read(ctx context.Context, lines chan<- line) {
	defer close(lines)
	send := func(l line) bool {
		select {
		case lines <- l:
			return l.err == nil
		case <-ctx.Done():
			return false
		}
	}
	paths := f.Files
	if len(paths) == 0 {
		paths = []string{"-"}
	}
	for _, path := range paths {
		if !f.readFile(path, send) {
			return
		}
	}
}

func (f *inputFlags) readFile(path string, send func(line) bool) (more bool) {
	var r io.Reader = os.Stdin
	if path == "-" {
		path = "standard input"
	} else {
		file, err := os.Open(path)
		if err != nil {
			return send(line{err: err})
		}
		defer file.Close()
		r = file
	}
	scanner, number := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop))), 1
	scanner.Buffer(nil, maxLine)
	scanner.Split(anyLineEnd())
	for ; scanner.Scan(); number++ {
		if f.JSONL && strings.TrimSpace(scanner.Text()) == "" {
			continue
		}
		l := line{place: fmt.Sprintf("%s:%d", path, number)}
		l.texts, l.err = f.parse(scanner.Text())
		if l.err != nil {
			l.err = fmt.Errorf("%s: %w", l.place, l.err)
		}
		if !send(l) {
			return false
		}
	}
	switch err := scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return send(line{err: fmt.Errorf("%s:%d: the line is longer than %d MiB", path, number, maxLine>>20)})
	case err != nil:
		return send(line{err: fmt.Errorf("%s:%d: %w", path, number, err)})
	}
	return true
}

// anyLineEnd splits at LF, CRLF or CR, and looks at each byte once.
func anyLineEnd() bufio.SplitFunc {
	afterCR, searched := false, 0
	return func(data []byte, atEOF bool) (advance int, token []byte, err error) {
		start := 0
		if afterCR && bytes.HasPrefix(data, []byte("\n")) {
			start = 1
		}
		from := max(start, searched)
		end := bytes.IndexAny(data[from:], "\r\n")
		switch {
		case end >= 0:
			afterCR, searched = data[from+end] == '\r', 0
			return from + end + 1, data[start : from+end], nil
		case atEOF && len(data) > start:
			searched = 0
			return len(data), data[start:], nil
		}
		searched = len(data)
		return 0, nil, nil
	}
}

func (f *inputFlags) parse(text string) ([]string, error) {
	switch {
	case !utf8.ValidString(text):
		return nil, errors.New("the line is not UTF-8 text: save the file as UTF-8")
	case strings.Contains(text, "\x00"):
		return nil, errors.New("the line has a zero byte, as UTF-16 and files that are not text do: save it as UTF-8")
	case !f.JSONL:
		return []string{text}, nil
	}
	var value any
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return nil, fmt.Errorf("the line is not JSON: %w", err)
	}
	if single, ok := value.(string); ok {
		return []string{single}, nil
	}
	if pair, _ := value.([]any); len(pair) == 2 {
		first, ok := pair[0].(string)
		second, also := pair[1].(string)
		if ok && also {
			return []string{first, second}, nil
		}
	}
	return nil, errors.New("with --jsonl a line must be a string, or an array of two strings")
}

// A handler prints the results of some lines, which are all texts or all pairs, and returns how many it cut.
// If it fails for its input, it has printed nothing.
type handler func(w io.Writer, lines []line) (cut int, err error)

// process hands the input to a handler in groups. The first are small, and none waits long for a line, so that results
// come soon. It then says how many texts were cut.
func (f *inputFlags) process(ctx context.Context, con *job.Console, handle handler) error {
	const firstGroup, largestGroup = 16, 4096
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	lines, out := make(chan line, firstGroup), bufio.NewWriter(con.Stdout)
	go f.read(ctx, lines)
	total, cut := 0, 0
	for size := firstGroup; ; size = min(4*size, largestGroup) {
		group, failure := gather(ctx, lines, size)
		if len(group) == 0 && failure == nil {
			break
		}
		n, err := handleAlike(out, group, handle)
		total, cut = total+len(group), cut+n
		for _, err := range []error{out.Flush(), err, failure} {
			if err != nil {
				return err
			}
		}
	}
	if cut > 0 {
		con.Printf("%d of %d texts were cut, for being too long", cut, total)
	}
	return nil
}

// gather returns the next lines, and any error that follows them. There are none at the end.
func gather(ctx context.Context, lines <-chan line, most int) (group []line, err error) {
	const patience, mostBytes = 50 * time.Millisecond, 16 << 20
	var idle <-chan time.Time
	for size := 0; len(group) < most && size < mostBytes; idle = time.After(patience) {
		select {
		case l, more := <-lines:
			if !more || l.err != nil {
				return group, l.err
			}
			group, size = append(group, l), size+len(l.texts[0])+len(l.texts[len(l.texts)-1])
		case <-idle:
			return group, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return group, nil
}

// handleAlike handles each run of texts, and of pairs. It takes a run that has a bad line one by one, to name that.
func handleAlike(w io.Writer, lines []line, handle handler) (cut int, err error) {
	for singly := false; len(lines) > 0; {
		alike := 1
		for !singly && alike < len(lines) && len(lines[alike].texts) == len(lines[0].texts) {
			alike++
		}
		n, err := handle(w, lines[:alike])
		switch bad := errors.Is(err, pretrained.ErrInput); {
		case err == nil:
			cut, lines = cut+n, lines[alike:]
		case bad && alike > 1:
			singly = true
		case bad:
			return cut, fmt.Errorf("%s: %w", lines[0].place, err)
		default:
			return cut, err
		}
	}
	return cut, nil
}

func firstTexts(lines []line) (texts []string) {
	for _, l := range lines {
		texts = append(texts, l.texts[0])
	}
	return texts
}

func printJSON(w io.Writer, value any) error {
	if err := json.MarshalWrite(w, value); err != nil {
		return err
	}
	_, err := io.WriteString(w, "\n")
	return err
}
