package kaldi

import (
	"context"
	"sort"
	"sync"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/feed"
)

// padding is the label of the rows that fill up an epoch's last batch: the one that nn.CrossEntropy ignores.
const padding = -100

// layout is the shape of a buffer. Its rows are up to size consecutive frames of an epoch's utterances laid end to
// end, between margins that hold the context of an utterance that goes on in another buffer.
type layout struct {
	before, size, after int
	dim                 int // of a frame as it is stored
	classes             int
}

func (l layout) rows() int { return l.before + l.size + l.after }

// stream is an epoch's utterances laid end to end.
type stream struct {
	corpus *Corpus
	order  []int
	starts []int64 // the first frame of each, and then the end
}

func newStream(c *Corpus, order []int) stream {
	starts := make([]int64, len(order)+1)
	for i, number := range order {
		starts[i+1] = starts[i] + int64(c.entries[number].frames)
	}
	return stream{c, order, starts}
}

func (s stream) frames() int64 { return s.starts[len(s.order)] }

// at returns the place in the order of the utterance that holds a frame.
func (s stream) at(frame int64) int {
	return sort.Search(len(s.order), func(i int) bool { return s.starts[i+1] > frame })
}

// buffer is the host's side of one fill of the device.
type buffer struct {
	layout
	features    []float32
	labels      []int32
	first, last []int32 // for each row, the rows at which its utterance starts and ends, cut to the buffer
	order       []int32 // the rows to train on
	used        int     // entries of order that count
	arrays      []*kiln.Array
}

func newBuffer(l layout) *buffer {
	n := l.rows()
	b := &buffer{
		layout: l, features: make([]float32, n*l.dim), labels: make([]int32, n),
		first: make([]int32, n), last: make([]int32, n), order: make([]int32, l.size),
	}
	b.arrays = []*kiln.Array{
		kiln.NewArray(b.features, n, l.dim), kiln.NewArray(b.labels), kiln.NewArray(b.first), kiln.NewArray(b.last), kiln.NewArray(b.order),
	}
	return b
}

var scratch = sync.Pool{New: func() any { return new(utterance) }}

// load reads the frames of s from start up to end. Unless it is nil, shuffle is run on their order meanwhile.
func (b *buffer) load(ctx context.Context, s stream, start, end int64, shuffle func([]int32)) error {
	b.used = int(end - start)
	origin := start - int64(b.before) // the frame of row 0
	from, to := s.at(start), s.at(end-1)+1
	return feed.Parallel(ctx, 1+to-from, func(job int) error {
		if job == 0 {
			b.arrange(shuffle, end == s.frames())
			return nil
		}
		u := scratch.Get().(*utterance)
		defer scratch.Put(u)
		i := from + job - 1
		if err := s.corpus.read(s.order[i], b.classes, u); err != nil {
			return err
		}
		b.place(u, int(s.starts[i]-origin))
		return nil
	})
}

// arrange sets the order of the rows. In an epoch's last buffer, padding follows them.
func (b *buffer) arrange(shuffle func([]int32), last bool) {
	for i := range b.order {
		b.order[i] = int32(b.before + i)
	}
	if shuffle != nil {
		shuffle(b.order[:b.used])
	}
	if last && b.used < b.size {
		row := int32(b.before + b.used)
		clear(b.features[int(row)*b.dim:][:b.dim])
		b.labels[row], b.first[row], b.last[row] = padding, row, row
		for i := b.used; i < b.size; i++ {
			b.order[i] = row
		}
	}
}

// place copies in the part of u that lies inside the buffer, given the row at which it starts.
func (b *buffer) place(u *utterance, row int) {
	from, to := max(row, 0), min(row+len(u.labels), b.rows())
	copy(b.features[from*b.dim:to*b.dim], u.features.Data[(from-row)*b.dim:])
	copy(b.labels[from:to], u.labels[from-row:])
	for i := from; i < to; i++ {
		b.first[i], b.last[i] = int32(from), int32(to-1)
	}
}

// skip leaves out the first frames of the order.
func (b *buffer) skip(frames int) {
	copy(b.order, b.order[frames:])
	b.used -= frames
}
