package audio

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

var (
	// ErrFormat is matched by the error for a format or an encoding that is not read.
	ErrFormat = errors.New("the format is not supported")
	// ErrPastEnd is matched by the error for a [Segment] that the recording is too short for.
	ErrPastEnd = errors.New("past the end of the recording")
)

// A convertible is an error about a file that ffmpeg can make a readable copy of.
type convertible struct {
	cause, advice string
	kind          error
	inputFlags    string // Each followed by a space.
}

func (e *convertible) Error() string { return e.cause }
func (e *convertible) Unwrap() error { return e.kind }

func unsupported(format string, args ...any) error {
	cause := fmt.Sprintf(format, args...) + " is not supported"
	return &convertible{cause: cause, advice: "convert it", kind: ErrFormat}
}

// damaged describes a fault among the samples, at a byte of the file.
func damaged(pos int64, format string, args ...any) error {
	return &convertible{cause: errorAt(pos, format, args...).Error(), advice: "to keep what can be read"}
}

// soundLost is [damaged] for a fault that ffmpeg leaves out, with nothing in its place.
func soundLost(pos int64, format string, args ...any) error {
	const advice = "to keep what can be read, though all later times will move"
	return &convertible{cause: errorAt(pos, format, args...).Error(), advice: advice}
}

func cutShort(pos, have, want int64, rate int) error {
	held, given := duration(have, rate), duration(want, rate)
	if h, g := held.Round(time.Millisecond), given.Round(time.Millisecond); h != g {
		held, given = h, g
	}
	return damaged(pos, "the file is cut short: it holds %v of the %v that its header gives", held, given)
}

func errorAt(pos int64, format string, args ...any) error {
	return fmt.Errorf("byte %d: %s", pos, fmt.Sprintf(format, args...))
}

// advised adds the command that converts a recording to an error, if that would help. The path is empty if the
// recording is in no file.
func advised(path string, err error) error {
	c, ok := errors.AsType[*convertible](err)
	if !ok {
		return err
	}
	if line := ffmpegLine(c.inputFlags, path, runtime.GOOS); line != "" {
		return fmt.Errorf("%w; %s: %s", err, c.advice, line)
	}
	return fmt.Errorf("%w; %s, through a pipe: ffmpeg %s%s", err, c.advice, c.inputFlags, pipeArguments)
}

// pipeArguments have ffmpeg turn its standard input into FLAC on its standard output. The cache lets it seek. With a
// plain "-i -", an MP4 whose index is at its end, as is usual, gives a FLAC with no samples.
const pipeArguments = "-nostdin -read_ahead_limit -1 -i cache:pipe:0 -vn -f flac -"

// isStream reports whether in is standard input, a pipe or a device, which a second command cannot open by its name.
func isStream(in io.Reader) bool {
	file, ok := in.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err != nil || !info.Mode().IsRegular() || file == os.Stdin || file.Name() == "/dev/stdin"
}

// named adds the recording's name to an error.
func named(name string, err error) error {
	switch {
	case name == "":
		return err
	case !printable(name):
		name = strconv.Quote(name)
	}
	return fmt.Errorf("%s: %w", name, err)
}

// ffmpegLine returns a command that writes a FLAC copy beside the file, or nothing if its name cannot be quoted for all
// of the system's shells.
func ffmpegLine(inputFlags, name, system string) string {
	if name == "" || !printable(name) || system == "windows" && strings.ContainsAny(name, "%!$`\"“”„") {
		return ""
	}
	// ffmpeg would take these for an option, or for a protocol such as http:.
	if name[0] == '-' || strings.Contains(name, ":") && !filepath.IsAbs(name) {
		name = "./" + name
	}
	converted := strings.TrimSuffix(name, filepath.Ext(name)) + ".flac"
	if strings.EqualFold(converted, name) {
		converted = strings.TrimSuffix(converted, ".flac") + "-converted.flac"
	}
	return fmt.Sprintf("ffmpeg %s-i %s -vn %s", inputFlags, shellQuote(name, system), shellQuote(converted, system))
}

var plainWord = regexp.MustCompile(`^[\w./-]+$`)

func shellQuote(word, system string) string {
	switch {
	case plainWord.MatchString(word):
		return word
	case system == "windows":
		return `"` + word + `"`
	}
	// Backslashes go outside the quotes too, since fish reads them as escapes inside.
	return "'" + strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`).Replace(word) + "'"
}

func printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsGraphic(r) })
}
