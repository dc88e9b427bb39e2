package cuda

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A class is what a parameter or an argument is, as far as is known.
type class uint8

const (
	unknown class = iota
	integer
	floating
	pointer
)

// A scalar is the type of a number, or of a pointer. A size of 0 is unknown.
type scalar struct {
	class class
	size  int
}

// A param is one of a kernel's parameters.
type param struct {
	scalar
	elem     scalar // what a pointer points to
	unsigned bool
	signed   bool
	text     string // its declaration, for messages
}

func (p param) String() string {
	if p.text != "" {
		return p.text
	}
	return fmt.Sprintf("of %d bytes", p.size)
}

// withSizes combines the sizes that the driver reports, which are always right, with what reading the text
// found, which a macro can mislead.
func withSizes(declared []param, sizes []int) []param {
	params := make([]param, len(sizes))
	for i, size := range sizes {
		if len(declared) == len(sizes) && (declared[i].size == size || declared[i].size == 0) {
			params[i] = declared[i]
		}
		params[i].size = size
	}
	return params
}

var (
	comments  = regexp.MustCompile(`(?s)//[^\n]*|/\*.*?\*/`)
	cWord     = regexp.MustCompile(`\w+`)
	ptxType   = regexp.MustCompile(`\.([usbf])(8|16|32|64)\b`)
	fixedInt  = regexp.MustCompile(`^u?int(8|16|32|64)_t$`)
	cFloats   = map[string]int{"float": 4, "double": 8}
	cIntegers = map[string]int{"bool": 1, "char": 1, "short": 2, "size_t": 8, "ptrdiff_t": 8}
)

// paramList returns the declarations in the one parameter list that opening, a pattern, leads up to.
// It returns nil if there is no such list, or several, or one that is not plain.
func paramList(text, opening string) []string {
	definition := regexp.MustCompile(opening + `\s*\(([^{};]*?)\)[^(){};]*\{`)
	found := definition.FindAllStringSubmatch(comments.ReplaceAllString(text, " "), -1)
	if len(found) != 1 || strings.ContainsAny(found[0][1], "(<#") {
		return nil
	}
	if list := strings.TrimSpace(found[0][1]); list != "" && list != "void" {
		return strings.Split(list, ",")
	}
	return []string{}
}

func parseAll(declarations []string, parse func(string) param) []param {
	if declarations == nil {
		return nil
	}
	params := make([]param, len(declarations))
	for i, text := range declarations {
		params[i] = parse(text)
		params[i].text = strings.Join(strings.Fields(text), " ")
	}
	return params
}

// parseC reads a kernel's parameters from its definition. Types that are not built in stay unknown.
func parseC(name, source string) []param {
	name, _, _ = strings.Cut(name, "<")
	name = strings.ToValidUTF8(name[strings.LastIndex(name, ":")+1:], "")
	return parseAll(paramList(source, `__global__[^{};]*?\b`+regexp.QuoteMeta(strings.TrimSpace(name))), parseCParam)
}

func parseCParam(text string) (p param) {
	text, _, _ = strings.Cut(text, "=")
	words := cWord.FindAllString(text, -1)
	has := func(word string) bool { return slices.Contains(words, word) }
	p.unsigned = has("unsigned") || has("size_t") || has("bool")
	switch {
	case has("long"):
		p.scalar = scalar{integer, 8}
	case has("int") || has("unsigned") || has("signed"):
		p.scalar = scalar{integer, 4}
	}
	for _, word := range words {
		if size, ok := cFloats[word]; ok {
			p.scalar = scalar{floating, size}
		} else if size, ok := cIntegers[word]; ok {
			p.scalar = scalar{integer, size}
		} else if m := fixedInt.FindStringSubmatch(word); m != nil {
			bits, _ := strconv.Atoi(m[1])
			p.scalar, p.unsigned = scalar{integer, bits / 8}, word[0] == 'u'
		}
	}
	p.signed = p.class == integer && !p.unsigned
	switch strings.Count(text, "*") + strings.Count(text, "[") + strings.Count(text, "&") {
	case 0:
		return p
	case 1:
		return param{scalar: scalar{pointer, 8}, elem: p.scalar}
	}
	return param{scalar: scalar{pointer, 8}, elem: scalar{integer, 8}} // a table of addresses
}

// parsePTX reads an entry's parameters. PTX does not tell pointers from integers, nor always floats from bits.
func parsePTX(name, ptx string) []param {
	opening := `\.entry\s+` + regexp.QuoteMeta(strings.ToValidUTF8(name, ""))
	return parseAll(paramList(ptx, opening), func(text string) (p param) {
		m := ptxType.FindStringSubmatch(text)
		if m == nil || strings.Contains(text, "[") {
			return p
		}
		bits, _ := strconv.Atoi(m[2])
		p.size = bits / 8
		if m[1] == "f" {
			p.class = floating
		} else if m[1] != "b" && bits < 64 {
			p.class = integer
		}
		return p
	})
}
