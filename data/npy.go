package data

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/kiln/kiln"
)

const maxNPYHeader = 1 << 20

// The header is a Python dictionary with these three keys.
var (
	npyType  = regexp.MustCompile(`['"]descr['"]\s*:\s*['"]([<>|=]?)(b1|[ui][1248]|f[248])['"]`)
	npyOrder = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	npyShape = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^)]*)\)`)
)

// ReadNPY reads an array that NumPy saved, gzipped or not, of up to 8 axes and 64 GiB. It takes bools, integers and
// floats, in either byte order and either order of axes. Integers of a type that kiln lacks become Int32 if that
// holds them all, and otherwise Int64.
func ReadNPY(r io.Reader) (*kiln.Array, error) { return parseStream(r, "ReadNPY", parseNPY) }

func parseNPY(s *stream) (*kiln.Array, error) {
	magic, err := s.next(8, "the header")
	if err != nil {
		return nil, err
	}
	version := magic[6]
	switch {
	case string(magic[:6]) != "\x93NUMPY":
		return nil, fmt.Errorf("it is not a .npy file: it starts with %q", magic[:6])
	case version < 1 || version > 3:
		return nil, fmt.Errorf("byte 6: it is of version %d, and only 1 to 3 are known", version)
	}
	field, err := s.next(2*min(int(version), 2), "the header")
	if err != nil {
		return nil, err
	}
	length := 0
	for i, b := range field {
		length |= int(b) << (8 * i)
	}
	if length > maxNPYHeader {
		return nil, fmt.Errorf("byte 8: its header of %d bytes is over the limit of %d", length, maxNPYHeader)
	}
	header, err := s.next(length, "the header")
	if err != nil {
		return nil, err
	}
	t, err := parseNPYHeader(string(header))
	if err != nil {
		return nil, fmt.Errorf("in the header %.100q: %w", strings.TrimSpace(string(header)), err)
	}
	return t.read(s)
}

func parseNPYHeader(header string) (stored, error) {
	element := npyType.FindStringSubmatch(header)
	order := npyOrder.FindStringSubmatch(header)
	shape := npyShape.FindStringSubmatch(header)
	switch {
	case element == nil:
		return stored{}, errors.New("the elements are not bools, integers or floats of up to 8 bytes")
	case order == nil || shape == nil:
		return stored{}, errors.New("fortran_order or shape is missing")
	}
	t := stored{
		kind: element[2][0], width: int(element[2][1] - '0'), bigEndian: element[1] == ">",
		columnMajor: order[1] == "True",
	}
	for text := range strings.FieldsSeq(strings.ReplaceAll(shape[1], ",", " ")) {
		n, err := strconv.Atoi(strings.TrimSuffix(text, "L")) // as Python 2 wrote it
		if err != nil || n < 0 {
			return stored{}, fmt.Errorf("%.30q is not the length of an axis", text)
		}
		t.shape = append(t.shape, n)
	}
	return t, nil
}
