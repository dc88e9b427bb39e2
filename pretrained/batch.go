package pretrained

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/generate"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/tokenizer"
)

type task int

const (
	embedding task = iota
	classifying
)

type programKey struct {
	task  task
	width int
}

// textsPerRow is the most texts that are packed in a row of some width.
func textsPerRow(width int) int { return min(max(width/4, 1), 32) }

// rowWidth rounds a number of tokens up to one of 16, 32, 64, 96, 128, 192, 256, 384 and so on.
func rowWidth(tokens int) int {
	width := 16
	for width < tokens {
		width *= 2
	}
	if width > 64 && tokens <= width*3/4 {
		return width * 3 / 4
	}
	return width
}

// packer hands out texts by their lengths.
type packer struct {
	encodings []tokenizer.Encoding
	byLength  [][]int // the texts that are left; the last entry is not empty
	tokens    int     // in those
}

// take returns the longest text that has at most room tokens, or -1.
func (p *packer) take(room int) int {
	for length := min(room, len(p.byLength)-1); length > 0; length-- {
		if len(p.byLength[length]) == 0 {
			continue
		}
		text := p.byLength[length][0]
		p.byLength[length], p.tokens = p.byLength[length][1:], p.tokens-length
		for len(p.byLength) > 0 && len(p.byLength[len(p.byLength)-1]) == 0 {
			p.byLength = p.byLength[:len(p.byLength)-1]
		}
		return text
	}
	return -1
}

// next packs a batch of up to budget tokens, or of one row. It returns the text at each of its results, or -1.
// Rows are short, since attention costs their square, and their number is a power of two.
func (p *packer) next(c *textmodel.Config, budget int) (rows *textmodel.Packing, width int, texts []int) {
	const usualWidth = 64
	width = rowWidth(max(len(p.byLength)-1, min(p.tokens, usualWidth)))
	count := 1
	for 2*count*width <= budget && 3*count*width < 2*p.tokens {
		count *= 2
	}
	rows = textmodel.NewPacking(c, width)
	for range count {
		rows.NewRow()
		for range textsPerRow(width) {
			text := p.take(rows.Room())
			if text >= 0 {
				rows.Add(p.encodings[text].IDs, p.encodings[text].TypeIDs)
			}
			texts = append(texts, text)
		}
	}
	return rows, width, texts
}

// runPacked returns a task's result for each text, in their order.
func (m *Model) runPacked(ctx context.Context, t task, encodings []tokenizer.Encoding) ([][]float32, error) {
	p, budget := packer{encodings: encodings}, 1024
	if m.eng.GPU() != nil {
		budget = 16384
	}
	for i, e := range encodings {
		for len(p.byLength) <= len(e.IDs) {
			p.byLength = append(p.byLength, nil)
		}
		p.byLength[len(e.IDs)], p.tokens = append(p.byLength[len(e.IDs)], i), p.tokens+len(e.IDs)
	}
	results := make([][]float32, len(encodings))
	collect := func() error { return nil } // the batch before, so that a GPU has the next one queued meanwhile
	for p.tokens > 0 {
		rows, width, texts := p.next(m.net.Config, budget)
		out, err := m.run(ctx, programKey{t, width}, rows)
		if err != nil {
			return nil, err
		}
		if err := collect(); err != nil {
			return nil, err
		}
		collect = func() error { return unpack(out, texts, results) }
	}
	if err := collect(); err != nil {
		return nil, err
	}
	return results, nil
}

func unpack(out *kiln.Array, texts []int, results [][]float32) error {
	values, err := kiln.Data[float32](out)
	if err != nil {
		return err
	}
	size := len(values) / len(texts)
	for i, text := range texts {
		if text < 0 {
			continue
		}
		results[text] = slices.Clone(values[i*size:][:size])
		if slices.ContainsFunc(results[text], func(x float32) bool { return !(math.Abs(float64(x)) < math.Inf(1)) }) {
			return fmt.Errorf("the model's result for text %d is not finite", text+1)
		}
	}
	return nil
}

func (m *Model) run(ctx context.Context, key programKey, rows *textmodel.Packing) (*kiln.Array, error) {
	m.mu.Lock()
	if m.programs == nil {
		m.mu.Unlock()
		return nil, generate.ErrClosed
	}
	if m.programs[key] == nil {
		pass := map[task]func(textmodel.Rows, int) kiln.Tensor{embedding: m.net.Embed, classifying: m.net.Classify}
		m.programs[key] = m.eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{pass[key.task](textmodel.RowsOf(in), textsPerRow(key.width))}
		}, m.compile...)
	}
	program := m.programs[key]
	m.runs.Add(1)
	defer m.runs.Done()
	m.mu.Unlock()
	out, err := program.Run(ctx, rows.Arrays()...)
	if err != nil {
		return nil, err
	}
	return out[0], nil
}
