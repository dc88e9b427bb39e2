package tools

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

var errHelp = errors.New("help was asked for")

// flags parses a command line by Kaldi's rules: --name=value, in any case, with underscores or hyphens, up to the
// first word that is no flag. The files that --config names are read first, so the command line overrides them.
type flags struct{ byName map[string]flag }

type flag struct {
	help string
	bare bool // it may come without a value
	set  func(value string) error
}

func newFlags() *flags {
	first := func(string) error { return nil } // parse handles these before the others
	return &flags{map[string]flag{
		"help":   {"Print this text", true, first},
		"config": {"A file of flags, one a line; may be repeated", false, first},
	}}
}

func declare[T any](f *flags, v *T, name string, initial T, help, kind string, parse func(string) (T, bool)) {
	*v = initial
	f.byName[name] = flag{fmt.Sprintf("%s (%s, default = %#v)", help, kind, initial), kind == "bool",
		func(text string) error {
			value, ok := parse(text)
			if !ok {
				return fmt.Errorf("%q is no %s", text, kind)
			}
			*v = value
			return nil
		}}
}

func (f *flags) bool(v *bool, name string, initial bool, help string) {
	declare(f, v, name, initial, help, "bool", func(text string) (bool, bool) {
		i := slices.Index([]string{"true", "t", "1", "false", "f", "0"}, strings.ToLower(text))
		return i < 3, i >= 0
	})
}

func (f *flags) int(v *int, name string, initial int, help string) {
	f.atLeast(v, name, initial, math.MinInt32, help)
}

func (f *flags) atLeast(v *int, name string, initial, least int, help string) {
	kind := "int"
	if least > math.MinInt32 {
		kind = fmt.Sprintf("int of at least %d", least)
	}
	declare(f, v, name, initial, help, kind, func(text string) (int, bool) {
		n, err := strconv.ParseInt(text, 10, 32)
		return int(n), err == nil && int(n) >= least
	})
}

func (f *flags) float(v *float64, name string, initial float64, help string) {
	declare(f, v, name, initial, help, "finite float", func(text string) (float64, bool) {
		x, err := strconv.ParseFloat(text, 64)
		return x, err == nil && math.Abs(x) <= math.MaxFloat32
	})
}

func (f *flags) string(v *string, name, initial, help string) {
	declare(f, v, name, initial, help, "string", func(text string) (string, bool) { return text, true })
}

func (f *flags) describe() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(f.byName)) {
		fmt.Fprintf(&text, "  --%-25s : %s\n", name, f.byName[name].help)
	}
	return text.String()
}

// parse sets the flags, and returns the other arguments.
func (f *flags) parse(args []string) ([]string, error) {
	count := slices.IndexFunc(args, func(arg string) bool { return arg == "--" || !strings.HasPrefix(arg, "--") })
	if count < 0 {
		count = len(args)
	}
	for _, arg := range args[:count] {
		switch name, value, _ := splitFlag(arg); name {
		case "help":
			return nil, errHelp
		case "config":
			if err := f.readConfig(value); err != nil {
				return nil, fmt.Errorf("%s: %w", arg, err)
			}
		}
	}
	for _, arg := range args[:count] {
		if err := f.apply(arg); err != nil {
			return nil, err
		}
	}
	rest := slices.Clone(args[count:])
	if i := slices.Index(rest, "--"); i >= 0 {
		rest = slices.Delete(rest, i, i+1)
	}
	return rest, nil
}

func splitFlag(arg string) (name, value string, hasValue bool) {
	name, value, hasValue = strings.Cut(arg[len("--"):], "=")
	return strings.ReplaceAll(strings.ToLower(name), "_", "-"), strings.TrimSpace(value), hasValue
}

func (f *flags) apply(arg string) error {
	name, value, hasValue := splitFlag(arg)
	flag, known := f.byName[name]
	err := errors.New("this tool has no such flag; --help lists those that it has")
	switch {
	case !known:
	case hasValue:
		err = flag.set(value)
	case flag.bare:
		err = flag.set("true")
	default:
		err = fmt.Errorf("write it as --%s=VALUE", name)
	}
	if err != nil {
		return fmt.Errorf("invalid option %s: %w", arg, err)
	}
	return nil
}

func (f *flags) readConfig(path string) error {
	stored, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	text, err := kio.Decode(bytes.NewReader(stored))
	if err != nil {
		return err
	}
	for r, number := kio.NewReader(text), 1; ; number++ {
		raw, err := r.Line()
		if errors.Is(err, io.EOF) {
			return nil
		}
		line, _, _ := strings.Cut(string(raw), "#")
		line = strings.TrimSpace(line)
		switch {
		case err != nil, line == "":
		case !strings.HasPrefix(line, "--"):
			err = fmt.Errorf("%.40q is not of the form --name=value", line)
		case strings.HasPrefix(line, "--config="):
			err = errors.New("one file of flags cannot name another")
		default:
			err = f.apply(line)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
}
