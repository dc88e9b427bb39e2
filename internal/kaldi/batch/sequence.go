package batch

import (
	"iter"
	"slices"
)

// minSteps is the shortest that a block of whole utterances is. Longer ones double.
const minSteps = 64

// lanes packs whole utterances into streams. Each starts a stream of its own while there is one, and later ones go
// where there is room.
type lanes struct {
	streams func(steps int) int // the most that a block of that length has
	steps   int
	filled  []int
	placed  []placement
}

type placement struct {
	*Utterance
	stream, start int
}

func (p placement) row(b *Block) int { return p.start*b.Streams + p.stream }

// add reports whether u fits. It does if there is no other.
func (l *lanes) add(u *Utterance) bool {
	steps, stream := max(l.steps, powerOfTwo(max(u.Len(), minSteps))), len(l.filled)
	if stream < l.streams(steps) {
		l.steps, l.filled = steps, append(l.filled, 0)
	} else {
		stream = slices.Index(l.filled, slices.Min(l.filled))
	}
	if l.filled[stream]+u.Len() > l.steps {
		return false
	}
	l.placed = append(l.placed, placement{u, stream, l.filled[stream]})
	l.filled[stream] += u.Len()
	return true
}

// lay empties the lanes into a block, which reuses b if it can, and says where each utterance went.
func (l *lanes) lay(b *Block, s Shape) (*Block, []placement) {
	s.Rows, s.Marks = l.steps*s.Streams, s.Streams
	b, placed := b.reset(s), l.placed
	for _, p := range placed {
		b.Place(p.Utterance, 0, p.Len(), p.row(b))
		b.Frames += p.Len()
	}
	b.Begun, *l = len(placed), lanes{streams: l.streams}
	return b, placed
}

// Whole yields blocks of whole utterances, side by side in a number of streams. Short ones may share a stream, unless
// there is only one. Their Form is the least given, until an utterance needs more.
func Whole(src Utterances, least Form, streams int) iter.Seq2[*Block, error] {
	return func(yield func(*Block, error) bool) {
		var b *Block
		l, shape := lanes{streams: func(int) int { return streams }}, Shape{Streams: streams, Form: least}
		emit := func() bool {
			b, _ = l.lay(b, shape)
			return yield(b, nil)
		}
		for u, err := range src {
			if err != nil {
				yield(nil, err)
				return
			}
			shape.Dim, shape.Form = u.Features.Cols, shape.Join(u.Form())
			if !l.add(u) {
				if !emit() {
					return
				}
				l.add(u)
			}
			if streams == 1 && !emit() {
				return
			}
		}
		if len(l.placed) > 0 {
			emit()
		}
	}
}

// Chunks yields the next steps frames of each of a number of streams, for truncated back-propagation. A stream takes a
// new utterance at the start of a block. Unless drain is set, it ends, as Kaldi's does, once one stream finds none.
func Chunks(src Utterances, least Form, streams, steps int, drain bool) iter.Seq2[*Block, error] {
	return func(yield func(*Block, error) bool) {
		next, stop := iter.Pull2(src)
		defer stop()
		var b *Block
		shape, current := Shape{Rows: streams * steps, Streams: streams, Marks: streams, Form: least},
			make([]piece, streams)
		for {
			idle := 0
			for s, p := range current {
				if p.Utterance != nil && p.to < p.Len() {
					continue
				}
				u, err, more := next()
				if err != nil {
					yield(nil, err)
					return
				}
				current[s] = (piece{Utterance: u})
				if more {
					shape.Dim, shape.Form = u.Features.Cols, shape.Join(u.Form())
				} else {
					idle++
				}
			}
			if idle == streams || idle > 0 && !drain {
				return
			}
			b = b.reset(shape)
			for s := range current {
				current[s].advance(b, s)
			}
			if !yield(b, nil) {
				return
			}
		}
	}
}

// advance moves p to its next frames, and places them in a stream.
func (p *piece) advance(b *Block, stream int) {
	if p.Utterance == nil {
		return
	}
	p.from, p.to = p.to, min(p.to+b.Rows/b.Streams, p.Len())
	b.Place(p.Utterance, p.from, p.to, stream)
	b.Frames += p.to - p.from
	if p.from == 0 {
		b.Begun++
	} else {
		b.Marked[stream] = 1
	}
}
