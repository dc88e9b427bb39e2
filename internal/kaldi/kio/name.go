package kio

import (
	"fmt"
	"io"
	"strconv"
	"strings"
)

// Env is what opening a name may use. The zero Env has the process's standard input and output.
type Env struct {
	// Stdin and Stdout are what "-" names. Commands inherit Stdin only if it is a file.
	Stdin  io.Reader
	Stdout io.Writer
	// Stderr gets the error output of commands. Unless it is a file, a failure also quotes the end of that output.
	Stderr io.Writer
	// TrustFiles lets a command run that is named inside a file, such as a line of an scp list.
	// A command in a name that the caller passes always runs.
	TrustFiles bool
	// Warn, if set, is told of what is odd but no error. It may be called from many goroutines at once.
	Warn func(message string)
	// TempDir is where streams are spooled; the default is the system's.
	TempDir string
	// MaxOpenFiles bounds the archives that one table keeps open; the default is 64.
	MaxOpenFiles int
}

// Warnf passes a message to e.Warn.
func (e Env) Warnf(format string, args ...any) {
	if e.Warn != nil {
		e.Warn(fmt.Sprintf(format, args...))
	}
}

// Permit reports why a name that was found inside a file may not be opened, if it may not.
func (e Env) Permit(n Name) error {
	if n.Kind == Command && !e.TrustFiles {
		return fmt.Errorf("it names the command %q, and commands inside files do not run unless allowed; if you "+
			"trust the file, give --trust-files, or TrustFiles in Go", n.Path)
	}
	return nil
}

// NameKind says what a name stands for.
type NameKind int

// The kinds of name.
const (
	File     NameKind = iota
	Standard          // standard input or output
	Command           // a shell command's output or input
)

// Name is a parsed extended file name.
type Name struct {
	Kind NameKind
	// Path is the file's path, or the command without its "|".
	Path   string
	Offset int64
	Range  Range
}

// String names the source in a message.
func (n Name) String() string {
	switch {
	case n.Kind == Standard:
		return "standard input"
	case n.Kind == Command:
		return strconv.Quote(n.Path + " |")
	case n.Offset > 0:
		return fmt.Sprintf("%s:%d", n.Path, n.Offset)
	}
	return n.Path
}

// ParseInput parses a name to read: "-", "command |", "path" or "path:offset", and then perhaps a range in brackets.
func ParseInput(name string) (n Name, err error) {
	name = strings.Trim(name, Spaces)
	if open := strings.LastIndexByte(name, '['); open > 0 && strings.HasSuffix(name, "]") {
		if text := name[open+1 : len(name)-1]; strings.Contains(text, ":") {
			n.Range, err = parseRange(text)
			if err != nil {
				return n, err
			}
			name = strings.TrimRight(name[:open], Spaces)
		}
	}
	switch {
	case name == "" || name == "-":
		n.Kind = Standard
	case name[0] == '|':
		return n, fmt.Errorf(`%q is a command to write to; one to read from ends with "|"`, name)
	case strings.HasSuffix(name, "|"):
		n.Kind, n.Path = Command, strings.TrimRight(name[:len(name)-1], Spaces)
	case isTable(name):
		return n, errTable(name)
	default:
		n.Path = name
		if colon := strings.LastIndexByte(name, ':'); colon > 0 {
			if offset, err := strconv.ParseUint(name[colon+1:], 10, 62); err == nil {
				n.Path, n.Offset = name[:colon], int64(offset)
			}
		}
	}
	return n, nil
}

// ParseOutput parses a name to write: "-", "| command" or "path".
func ParseOutput(name string) (Name, error) {
	name = strings.Trim(name, Spaces)
	switch {
	case name == "" || name == "-":
		return Name{Kind: Standard}, nil
	case strings.HasSuffix(name, "|"):
		return Name{}, fmt.Errorf(`%q is a command to read from; one to write to starts with "|"`, name)
	case name[0] == '|':
		return Name{Kind: Command, Path: strings.TrimLeft(name[1:], Spaces)}, nil
	case isTable(name):
		return Name{}, errTable(name)
	}
	return Name{Path: name}, nil
}

func isTable(name string) bool {
	prefix, _, found := strings.Cut(name, ":")
	first, _, _ := strings.Cut(prefix, ",")
	return found && (first == "ark" || first == "scp")
}

func errTable(name string) error {
	prefix, _, _ := strings.Cut(name, ":")
	return fmt.Errorf("%q names a table where one file is wanted; leave out %q", name, prefix+":")
}
