package job

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/term"
)

// Console is where a command writes. Its methods and its logger are safe from many goroutines.
type Console struct {
	Stdout   io.Writer
	Log      *slog.Logger // writes plain lines, as Printf does
	terminal bool         // standard error is one

	mu     sync.Mutex
	stderr io.Writer
}

// NewConsole returns a console on two streams.
func NewConsole(stdout, stderr io.Writer) *Console {
	con := &Console{Stdout: stdout, stderr: stderr}
	con.Log = slog.New(lineHandler{con: con})
	if file, ok := stderr.(*os.File); ok {
		con.terminal = term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	}
	return con
}

// Printf writes a line of progress.
func (con *Console) Printf(format string, args ...any) {
	con.mu.Lock()
	defer con.mu.Unlock()
	fmt.Fprintf(con.stderr, format+"\n", args...)
}

// divert sends progress to w, and returns where it went before.
func (con *Console) divert(w io.Writer) (old io.Writer) {
	con.mu.Lock()
	defer con.mu.Unlock()
	old, con.stderr = con.stderr, w
	return old
}

// lineHandler writes log records for people: the message, then any attributes, with no time and no groups.
type lineHandler struct {
	con   *Console
	attrs []slog.Attr
}

func (lineHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h lineHandler) WithGroup(string) slog.Handler { return h }

func (h lineHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return lineHandler{h.con, slices.Concat(h.attrs, attrs)}
}

func (h lineHandler) Handle(_ context.Context, record slog.Record) error {
	line := record.Message
	if record.Level >= slog.LevelWarn {
		line = "warning: " + line
	}
	record = record.Clone()
	record.AddAttrs(h.attrs...)
	for attr := range record.Attrs {
		line += " " + attr.String()
	}
	h.con.Printf("%s", line)
	return nil
}

// Quoted quotes a name that would break its line, reach the terminal as a command, or be taken for a quoted one.
func Quoted(name string) string {
	unprintable := func(r rune) bool { return !strconv.IsGraphic(r) }
	if !utf8.ValidString(name) || strings.HasPrefix(name, `"`) || strings.ContainsFunc(name, unprintable) {
		return strconv.Quote(name)
	}
	return name
}

// Counted returns a number with a plural noun, which for 1 loses its "s", or the "es" after "ss".
func Counted[N int | int64](n N, plural string) string {
	switch {
	case n != 1:
		return fmt.Sprintf("%d %s", n, plural)
	case strings.HasSuffix(plural, "sses"):
		return "1 " + strings.TrimSuffix(plural, "es")
	}
	return "1 " + strings.TrimSuffix(plural, "s")
}
