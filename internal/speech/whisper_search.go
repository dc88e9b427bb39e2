package speech

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kiln/kiln"
)

// candidate is a transcript so far.
type candidate struct {
	tokens []int32
	score  float64 // the sum of their log-probabilities
	places []int32 // in the cache, of the tokens that have been fed
}

// mean counts the token that ends the transcript.
func (c candidate) mean() float64 { return c.score / float64(len(c.tokens)+1) }

// whisperSearch decodes one window: by a beam search, which with one row is greedy, or at a temperature by drawing.
type whisperSearch struct {
	*whisperRecognizer
	rows        int
	timestamps  bool
	temperature float64
	random      *rand.Rand
	live        []candidate
}

func (r *whisperRecognizer) newSearch(o Options, temperature float64) *whisperSearch {
	s := &whisperSearch{
		whisperRecognizer: r, rows: max(o.Width, 1), timestamps: o.Timestamps, temperature: temperature,
		random: rand.New(rand.NewPCG(math.Float64bits(temperature), 0)), live: []candidate{{}},
	}
	if temperature > 0 {
		s.rows = 1
	}
	return s
}

// feed gives each live candidate its next token, and returns their logits, one after another. Rows that have no
// candidate repeat the last.
func (s *whisperSearch) feed(ctx context.Context, tokens ...int32) ([]float32, error) {
	position, size := len(s.live[0].places), s.config.Context
	fed, places := make([]int32, s.rows), make([]int32, s.rows*size)
	for row := range s.rows {
		from := min(row, len(s.live)-1)
		fed[row] = tokens[from]
		copy(places[row*size:], s.live[from].places)
		places[row*size+position] = int32(position*s.rows + row)
	}
	for row := range s.live {
		s.live[row].places = places[row*size:][:position+1]
	}
	out, err := s.step(s.rows).Run(ctx,
		kiln.NewArray(fed, s.rows, 1), kiln.Scalar(int32(position)), kiln.NewArray(places, s.rows, size))
	if err != nil {
		return nil, err
	}
	logits, err := kiln.Data[float32](out[0])
	if err != nil {
		return nil, err
	} else if !(math.Abs(float64(logits[0])) < math.Inf(1)) {
		return nil, errNotFinite
	}
	return logits[:len(s.live)*s.config.Vocabulary], nil
}

// run goes on from the first token, whose logits it is given, through the rest of the prompt to the best transcript.
// As in Whisper's paper, the search ends when as many transcripts have ended as the beam is wide.
func (s *whisperSearch) run(ctx context.Context, logits []float32, prompt []int32) (_ candidate, err error) {
	for _, token := range prompt {
		logits, err = s.feed(ctx, token)
		if err != nil {
			return candidate{}, err
		}
	}
	var ended []candidate
	for {
		next := s.continuations(logits)
		var tokens []int32
		for s.live = nil; len(next) > 0 && len(s.live) < s.rows && len(ended) < s.rows; next = next[1:] {
			c := candidate{next[0].from.tokens, next[0].score, next[0].from.places}
			if next[0].token == s.special.end {
				ended = append(ended, c)
				continue
			}
			c.tokens = append(slices.Clip(c.tokens), next[0].token)
			s.live, tokens = append(s.live, c), append(tokens, next[0].token)
		}
		if len(ended) == s.rows || len(s.live) == 0 || len(s.live[0].places) >= s.config.Context-1 {
			break
		}
		logits, err = s.feed(ctx, tokens...)
		if err != nil {
			return candidate{}, err
		}
	}
	if ended == nil {
		ended = s.live
	}
	if ended == nil {
		return candidate{}, errNotFinite
	}
	return slices.MaxFunc(ended, func(a, b candidate) int { return cmp.Compare(a.mean(), b.mean()) }), nil
}

type continuation struct {
	from  candidate
	token int32
	score float64
}

// continuations returns enough to fill the beam even if some end, the best first.
func (s *whisperSearch) continuations(logits []float32) (all []continuation) {
	for row, c := range s.live {
		own := logits[row*s.config.Vocabulary:][:s.config.Vocabulary]
		s.restrict(own, c.tokens)
		total := logSumExp(own)
		choices := greatest(own, s.rows+1)
		if s.temperature > 0 && choices != nil {
			choices = []int32{s.draw(own, own[choices[0]])}
		}
		for _, token := range choices {
			all = append(all, continuation{c, token, c.score + float64(own[token]) - total})
		}
	}
	slices.SortStableFunc(all, func(a, b continuation) int { return cmp.Compare(b.score, a.score) })
	return all
}

var never = float32(math.Inf(-1))

// restrict rules out the tokens that may not follow some others. Timestamps never fall, and each segment has one at
// either end.
func (s *whisperSearch) restrict(logits []float32, before []int32) {
	const latestStart = 50 // timestamps, which is a second
	size, first := int32(len(logits)), s.special.noTimestamps+1
	forbid := func(from, to int32) {
		for token := from; token < min(to, size); token++ {
			logits[token] = never
		}
	}
	for _, token := range s.special.suppressed {
		logits[token] = never
	}
	if len(before) == 0 {
		for _, token := range s.special.suppressedFirst {
			logits[token] = never
		}
	}
	forbid(s.special.end+1, first)
	if !s.timestamps {
		forbid(first, size)
		return
	}
	n, earliest := len(before), first
	for _, token := range before {
		earliest = max(earliest, token+1)
	}
	switch {
	case n == 0:
		forbid(0, first)
		forbid(first+latestStart+1, size)
	case before[n-1] < first:
		forbid(first, earliest)
	case n == 1 || before[n-2] >= first: // a segment has begun
		forbid(first, size)
	default: // one has ended, and the next may begin at the same time
		forbid(0, s.special.end)
		forbid(first, earliest-1)
	}
	if logSumExp(logits[first:]) > float64(largest(logits[:first])) {
		forbid(0, first)
	}
}

func largest(logits []float32) float32 {
	top := never
	for _, x := range logits {
		if x > top {
			top = x
		}
	}
	return top
}

// negligible is how far under the greatest logit another adds nothing, even with all the rest of a vocabulary.
const negligible = 22

func logSumExp(logits []float32) float64 {
	top, sum := largest(logits), 0.0
	for _, x := range logits {
		if x > top-negligible {
			sum += math.Exp(float64(x - top))
		}
	}
	return float64(top) + math.Log(sum)
}

// greatest returns up to so many tokens that are not ruled out, the likeliest first.
func greatest(logits []float32, most int) (tokens []int32) {
	least := never
	for token, x := range logits {
		if !(x > least) {
			continue
		}
		place := len(tokens)
		for place > 0 && logits[tokens[place-1]] < x {
			place--
		}
		tokens = slices.Insert(tokens, place, int32(token))
		if len(tokens) >= most {
			tokens, least = tokens[:most], logits[tokens[most-1]]
		}
	}
	return tokens
}

// draw keeps each token in turn with its share of the weight so far.
func (s *whisperSearch) draw(logits []float32, top float32) (drawn int32) {
	total := 0.0
	for token, x := range logits {
		scaled := float64(x-top) / s.temperature
		if scaled > -negligible {
			total += math.Exp(scaled)
			if s.random.Float64()*total < math.Exp(scaled) {
				drawn = int32(token)
			}
		}
	}
	return drawn
}
