package nnet

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// line is the options on one line of a prototype. It keeps its first error. An option that
// nobody asks for is unknown, so asking is all that it takes to define one.
type line struct {
	*loader
	options map[string][]string // the words after each token
	given   []string
	asked   []string
	err     error
}

func newLine(from *loader, words []string) *line {
	l := &line{loader: from, options: map[string][]string{}}
	open := ""
	for _, word := range words {
		switch {
		case strings.HasPrefix(word, "</"):
			open = ""
		case strings.HasPrefix(word, "<") && strings.HasSuffix(word, ">"):
			open = word[1 : len(word)-1]
			l.given = append(l.given, open)
			if !slices.Contains(cumulative, open) || l.options[open] == nil {
				l.options[open] = []string{}
			}
		case open == "":
			l.fail(fmt.Errorf("%.40q follows no option", word))
		default:
			l.options[open] = append(l.options[open], word)
		}
	}
	return l
}

// cumulative are the options that add to a list when they are repeated. The others take their last value.
var cumulative = []string{"BuildVector", "NestedNnet", "NestedNnetFilename", "NestedNnetProto", "BasisFilenameVector"}

func (l *line) fail(err error) {
	if l.err == nil {
		l.err = err
	}
}

// finish returns the line's error. A misspelt option comes first, as it is the likely cause of any other.
func (l *line) finish() error {
	for _, name := range l.given {
		if !slices.Contains(l.asked, name) {
			return fmt.Errorf("it has no option <%.40s>; its options are <%s>", name, strings.Join(l.asked, "> <"))
		}
	}
	return l.err
}

// spend reports whether all is well and n more values may be made.
func (l *line) spend(n int64) bool {
	l.fail(l.budget.spend(n))
	return l.err == nil
}

// words returns the words of an option, or nil if it is not given.
func (l *line) words(option string) []string {
	if !slices.Contains(l.asked, option) {
		l.asked = append(l.asked, option)
	}
	words := l.options[option]
	if words != nil && len(words) == 0 {
		l.fail(fmt.Errorf("<%s> has no value", option))
	}
	return words
}

// value returns an option's words as one, which lets a path hold spaces.
func (l *line) value(option string) string { return strings.Join(l.words(option), " ") }

// parse reports whether an option is given, and if so has read consume all of it.
func (l *line) parse(option string, read func(*kio.Reader) error) bool {
	value := l.value(option)
	if value == "" {
		return false
	}
	var r kio.Reader
	r.ResetAt(strings.NewReader(value+"\n"), 0, int64(len(value)+1))
	err := read(&r)
	if extra, _ := r.Line(); err == nil && len(extra) > 0 {
		err = fmt.Errorf("found %.40q after its value", extra)
	}
	if err != nil {
		l.fail(fmt.Errorf("<%s>: %w", option, err))
	}
	return true
}

func (l *line) scalar(option string, into any) bool {
	return l.parse(option, func(r *kio.Reader) error { return readScalar(r, into) })
}

func (l *line) float(option string, otherwise float32) float32 {
	l.scalar(option, &otherwise)
	if !finite(otherwise) {
		l.fail(fmt.Errorf("<%s> is %v", option, otherwise))
	}
	return otherwise
}

// ints reads "[ 1 2 ]", "1:2" or "1,2".
func (l *line) ints(option string) []int32 { return l.splitInts(option, l.value(option)) }

func (l *line) splitInts(option, text string) (list []int32) {
	for _, word := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune("[]:, ", r) }) {
		n, err := strconv.ParseInt(word, 10, 32)
		if err != nil {
			l.fail(fmt.Errorf("<%s>: found %.40q in place of an integer", option, word))
			return nil
		}
		list = append(list, int32(n))
	}
	return list
}

// indexes reads <ReadVector> [ 1 2 ], or <BuildVector> with items "n", "first:last" and "first:step:last".
// It takes base from each, and stops at more than most of them.
func (l *line) indexes(most int, base int32) []int32 {
	list, items := l.ints("ReadVector"), l.words("BuildVector")
	if len(items) > 0 {
		list = nil
	} else if len(list) == 0 {
		l.fail(errors.New("it needs a <BuildVector> or a <ReadVector>"))
	}
	for _, item := range items {
		ends, step := l.splitInts("BuildVector", item), int64(1)
		if len(ends) == 3 {
			step = int64(ends[1])
		}
		if len(ends) == 0 || len(ends) > 3 || step < 1 || ends[0] > ends[len(ends)-1] {
			l.fail(fmt.Errorf("<BuildVector>: %.40q is not a number, a rising first:last or a rising first:step:last",
				item))
			return nil
		}
		first, last := int64(ends[0]), int64(ends[len(ends)-1])
		count := (last-first)/step + 1
		if int64(len(list))+count > int64(most) {
			l.fail(fmt.Errorf("<BuildVector> lists more items than there are outputs (%d)", most))
		}
		if !l.spend(count) {
			return nil
		}
		for n := first; n <= last; n += step {
			list = append(list, int32(n))
		}
	}
	return shifted(list, -base)
}

func (l *line) units(option string) string {
	switch value := l.value(option); value {
	case "Bernoulli":
		return Bernoulli
	case "Gaussian":
		return Gaussian
	default:
		return value
	}
}

// mayOpen reports whether all is well and a name from the line may be opened.
func (l *line) mayOpen(name string) bool {
	parsed, err := kio.ParseInput(name)
	l.fail(err)
	l.fail(l.env.Permit(parsed))
	return l.err == nil
}

// network loads a file that the line names, or returns nil.
func (l *line) network(name string) *Network {
	if l.depth == maxDepth {
		l.fail(errTooDeep)
	}
	if !l.mayOpen(name) || !l.spend(componentCost) {
		return nil
	}
	l.depth++
	n, _, err := l.file(name, true)
	l.depth--
	l.fail(err)
	return n
}

// nest adds to c the networks that have a name.
func (l *line) nest(c *Component, names ...string) {
	for _, name := range names {
		if name == "" {
			continue
		}
		if n := l.network(name); n != nil {
			c.Nested = append(c.Nested, n)
		}
	}
}
