package ctc

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// Search describes a beam search. A transcript's score is its log-probability over all alignments and, with a language
// model, Weight times that model's log-probability, plus Bonus for each word.
type Search struct {
	Width         int
	LM            *LanguageModel // or nil
	Weight, Bonus float64
}

const (
	classMargin = 12  // a class that is this far under a frame's best is not tried
	mostClasses = 32  // that are tried in a frame
	longestWord = 256 // bytes that are remembered, for scripts that have no spaces
)

// prefix is the start of a transcript.
type prefix struct {
	parent *prefix
	frame  int
	state
	score   float64 // from the language model, for the finished words
	unknown bool    // no word of the language model starts as the last one does
}

// state is all that a prefix's future depends on.
type state struct {
	class   int
	word    string // the last, if it is not finished
	context context
}

// hypothesis is a prefix with the log-probabilities of its alignments that end in a blank, and in its last label.
type hypothesis struct {
	*prefix
	blank, label float64
	rank         float64
}

type extension struct {
	parent *prefix
	class  int
}

type beam struct {
	*Alphabet
	Search
	frames int
	kept   []hypothesis
	next   []hypothesis
	places map[extension]int // in next
	seen   map[state]bool
}

// Beam returns a decoder that searches.
func (a *Alphabet) Beam(s Search) Decoder {
	root := &prefix{state: state{class: -1}}
	if s.LM != nil {
		root.context = s.LM.start()
	}
	return &beam{
		Alphabet: a, Search: s, kept: []hypothesis{{prefix: root, label: math.Inf(-1)}},
		places: map[extension]int{}, seen: map[state]bool{},
	}
}

func logAdd(a, b float64) float64 {
	if math.IsInf(min(a, b), -1) {
		return max(a, b)
	}
	return max(a, b) + math.Log1p(math.Exp(-math.Abs(a-b)))
}

func likelyClasses(frame []float32) (classes []int) {
	least := slices.Max(frame) - classMargin
	for class, score := range frame {
		if score >= least {
			classes = append(classes, class)
		}
	}
	slices.SortStableFunc(classes, func(a, b int) int { return cmp.Compare(frame[b], frame[a]) })
	return classes[:min(len(classes), mostClasses)]
}

func (b *beam) Add(frame []float32) {
	clear(b.places)
	b.next = b.next[:0]
	for _, h := range b.kept {
		b.open(h.prefix)
	}
	classes := likelyClasses(frame)
	for i, h := range b.kept {
		total := logAdd(h.blank, h.label)
		for _, class := range classes {
			switch token, score := b.Tokens[class], float64(frame[class]); {
			case token == "" || token == " " && h.word == "":
				b.next[i].blank = logAdd(b.next[i].blank, total+score)
			case class == h.class:
				b.next[i].label = logAdd(b.next[i].label, h.label+score)
				b.extend(h.prefix, class, h.blank+score)
			default:
				b.extend(h.prefix, class, total+score)
			}
		}
	}
	b.prune()
	b.frames++
}

func (b *beam) open(p *prefix) int {
	b.places[extension{p.parent, p.class}] = len(b.next)
	b.next = append(b.next, hypothesis{prefix: p, blank: math.Inf(-1), label: math.Inf(-1)})
	return len(b.next) - 1
}

func (b *beam) extend(parent *prefix, class int, score float64) {
	place, found := b.places[extension{parent, class}]
	if !found {
		p := *parent
		p.parent, p.frame, p.class = parent, b.frames, class
		letters, parts := strings.CutPrefix(b.Tokens[class], " ")
		if parts {
			b.endWord(&p)
		}
		if len(p.word) < longestWord {
			p.word += letters
			p.unknown = b.LM != nil && (p.unknown || !b.LM.hasPrefix(p.word))
		}
		place = b.open(&p)
	}
	b.next[place].label = logAdd(b.next[place].label, score)
}

func (b *beam) endWord(p *prefix) {
	if b.LM != nil && p.word != "" {
		var score float64
		score, p.context = b.LM.score(p.context, p.word)
		p.score += b.Weight*score + b.Bonus
	}
	p.word, p.unknown = "", false
}

// prune keeps the best hypotheses, and of those with one state only the best. Otherwise a long recording would fill the
// beam with transcripts that differ only in its first minute.
func (b *beam) prune() {
	for i, h := range b.next {
		b.next[i].rank = logAdd(h.blank, h.label) + h.score
		if h.unknown {
			b.next[i].rank += b.Weight * unknownPenalty
		}
	}
	slices.SortStableFunc(b.next, func(x, y hypothesis) int { return cmp.Compare(y.rank, x.rank) })
	clear(b.seen)
	b.kept = b.kept[:0]
	for _, h := range b.next {
		if len(b.kept) < b.Width && !b.seen[h.state] {
			b.kept, b.seen[h.state] = append(b.kept, h), true
		}
	}
}

func (b *beam) Finish() (emissions []Emission) {
	best, bestScore := b.kept[0].prefix, math.Inf(-1)
	for _, h := range b.kept {
		ended := *h.prefix
		b.endWord(&ended)
		score := logAdd(h.blank, h.label) + ended.score
		if b.LM != nil {
			score += b.Weight * b.LM.end(ended.context)
		}
		if score > bestScore {
			best, bestScore = h.prefix, score
		}
	}
	for p := best; p.parent != nil; p = p.parent {
		emissions = append(emissions, Emission{b.Tokens[p.class], p.frame})
	}
	slices.Reverse(emissions)
	return emissions
}
