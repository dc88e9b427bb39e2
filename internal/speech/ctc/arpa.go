package ctc

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

const (
	maxOrder  = 6
	maxNGrams = 1 << 28
	// unknownPenalty is added to the log-probability of <unk>, which stands for all such words together.
	unknownPenalty = -10 * math.Ln10
)

// LanguageModel is a back-off model of word n-grams. It ignores case, and is safe from many goroutines.
type LanguageModel struct {
	order  int
	ids    map[string]int32 // by the word in lower case; they count from 1
	sorted []string
	// An n-gram is found from the root, 0, by its words from last to first.
	children map[edge]int32
	nodes    []node
}

type edge struct{ parent, word int32 }

// node holds natural logarithms. The probability is NaN if the n-gram is only the end of longer ones.
type node struct{ probability, backoff float32 }

// context is the latest words, the last first, and then zeros.
type context [maxOrder - 1]int32

// ReadARPA reads a model from lines, of which there are no more after io.EOF.
func ReadARPA(next func() ([]byte, error)) (*LanguageModel, error) {
	p := arpaParser{
		LanguageModel: &LanguageModel{ids: map[string]int32{}, children: map[edge]int32{}, nodes: []node{{}}},
		spellings:     map[string]int32{},
	}
	for number := 1; !p.ended; number++ {
		line, err := next()
		switch {
		case errors.Is(err, io.EOF) && !p.begun:
			return nil, errors.New(`it has no line \data\, so it is not a language model in ARPA's text form`)
		case errors.Is(err, io.EOF):
			return nil, errors.New(`it is cut off before the line \end\`)
		case err == nil:
			err = p.parse(strings.FieldsFunc(string(line), func(r rune) bool { return r == ' ' || r == '\t' }))
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	p.sorted = slices.Sorted(maps.Keys(p.ids))
	return p.LanguageModel, nil
}

type arpaParser struct {
	*LanguageModel
	begun, ended bool
	counts       []int // that the header gives
	read         int   // of the current order
	spellings    map[string]int32
}

func (p *arpaParser) parse(fields []string) error {
	switch {
	case len(fields) == 0:
	case !p.begun:
		p.begun = fields[0] == `\data\`
	case strings.HasPrefix(fields[0], `\`):
		return p.nextSection(fields[0])
	case p.order > 0:
		return p.addNGram(fields)
	default:
		text, found := strings.CutPrefix(strings.Join(fields, ""), fmt.Sprintf("ngram%d=", len(p.counts)+1))
		count, err := strconv.Atoi(text)
		if !found || err != nil {
			return fmt.Errorf(`it should be "ngram %d=COUNT"`, len(p.counts)+1)
		} else if len(p.counts) == maxOrder || count > maxNGrams {
			return fmt.Errorf("the limits are an order of %d, and %d n-grams", maxOrder, maxNGrams)
		}
		p.counts = append(p.counts, count)
	}
	return nil
}

func (p *arpaParser) nextSection(title string) error {
	want := fmt.Sprintf(`\%d-grams:`, p.order+1)
	if p.order == len(p.counts) {
		want = `\end\`
	}
	switch {
	case len(p.counts) == 0:
		return errors.New("the header gives no counts")
	case p.order > 0 && p.read != p.counts[p.order-1]:
		return fmt.Errorf("there are %d %d-grams, but the header says %d", p.read, p.order, p.counts[p.order-1])
	case title != want:
		return fmt.Errorf("it should be %s", want)
	case title == `\end\`:
		p.ended = true
	default:
		p.order, p.read = p.order+1, 0
	}
	return nil
}

func (p *arpaParser) addNGram(fields []string) error {
	if len(fields) != p.order+1 && len(fields) != p.order+2 {
		return fmt.Errorf("it should be a number, %d words, and perhaps another number", p.order)
	} else if len(p.nodes) > maxNGrams {
		return fmt.Errorf("the limit is %d n-grams", maxNGrams)
	}
	probability, err := naturalLog(fields[0])
	var backoff float32
	if err == nil && len(fields) == p.order+2 {
		backoff, err = naturalLog(fields[p.order+1])
	}
	if err != nil {
		return err
	}
	if p.order == 1 {
		lower := strings.ToLower(fields[1])
		if p.ids[lower] == 0 {
			p.ids[strings.Clone(lower)] = int32(len(p.ids) + 1)
		}
		p.spellings[fields[1]] = p.ids[lower]
	}
	at := int32(0)
	for _, word := range slices.Backward(fields[1 : p.order+1]) {
		e := edge{at, p.spellings[word]}
		if e.word == 0 {
			return fmt.Errorf("the word %.40q is not among the 1-grams", word)
		}
		at = p.children[e]
		if at == 0 {
			at = int32(len(p.nodes))
			p.children[e], p.nodes = at, append(p.nodes, node{probability: float32(math.NaN())})
		}
	}
	if !(p.nodes[at].probability >= probability) { // of those that differ only in case, the likeliest is kept
		p.nodes[at] = node{probability, backoff}
	}
	p.read++
	return nil
}

func naturalLog(decimal string) (float32, error) {
	const never = -99 // as toolkits write the logarithm of 0
	x, err := strconv.ParseFloat(decimal, 32)
	if err != nil || !(x < -never) {
		return 0, fmt.Errorf("%.40q is not a logarithm", decimal)
	}
	return float32(max(x, never) * math.Ln10), nil
}

// Words returns the vocabulary, in lower case and in order. It must not be changed.
func (m *LanguageModel) Words() []string { return m.sorted }

func (m *LanguageModel) hasPrefix(start string) bool {
	start = strings.ToLower(start)
	i, _ := slices.BinarySearch(m.sorted, start)
	return i < len(m.sorted) && strings.HasPrefix(m.sorted[i], start)
}

func (m *LanguageModel) start() context { return m.after(context{}, m.ids["<s>"]) }

func (m *LanguageModel) after(c context, word int32) (next context) {
	if m.order > 1 {
		next[0] = word
		copy(next[1:m.order-1], c[:])
	}
	return next
}

// score returns a word's natural log-probability, and the context after it.
func (m *LanguageModel) score(c context, word string) (float64, context) {
	id, penalty := m.ids[strings.ToLower(word)], 0.0
	if id == 0 {
		id, penalty = m.ids["<unk>"], unknownPenalty
	}
	return m.logProbability(c, id) + penalty, m.after(c, id)
}

func (m *LanguageModel) end(c context) float64 { return m.logProbability(c, m.ids["</s>"]) }

// logProbability is that of the longest n-gram that is listed, plus the back-offs of all longer contexts.
func (m *LanguageModel) logProbability(c context, word int32) float64 {
	if word == 0 {
		return 0
	}
	const none = -1
	follow := func(parent, word int32) int32 {
		child, found := m.children[edge{parent, word}]
		if !found {
			return none
		}
		return child
	}
	ngram, history := follow(0, word), int32(0)
	total := float64(m.nodes[ngram].probability)
	for _, earlier := range c[:m.order-1] {
		ngram, history = follow(ngram, earlier), follow(history, earlier)
		if ngram != none && !math.IsNaN(float64(m.nodes[ngram].probability)) {
			total = float64(m.nodes[ngram].probability)
		} else if history != none {
			total += float64(m.nodes[history].backoff)
		}
	}
	return total
}
