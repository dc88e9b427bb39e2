package kio

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// rowSlack is how far a range may run past the last row. Segment times are rounded, and frames overlap.
const rowSlack = 3

// Span is the indexes from First up to, but not including, End. The zero Span means all.
type Span struct{ First, End int32 }

// Range selects part of an object. The zero Range means all of it.
type Range struct{ Rows, Cols Span }

// String gives s as Kaldi writes it, with both ends included.
func (s Span) String() string {
	if s == (Span{}) {
		return ":"
	}
	return fmt.Sprintf("%d:%d", s.First, s.End-1)
}

// String gives r as Kaldi writes it.
func (r Range) String() string {
	if r.Cols == (Span{}) {
		return fmt.Sprintf("[%v]", r.Rows)
	}
	return fmt.Sprintf("[%v,%v]", r.Rows, r.Cols)
}

// parseRange parses what stands between the brackets.
func parseRange(text string) (Range, error) {
	rows, cols, both := strings.Cut(text, ",")
	if !both {
		cols = ":"
	}
	r, rowsOK := parseSpan(rows)
	c, colsOK := parseSpan(cols)
	if !rowsOK || !colsOK {
		return Range{}, fmt.Errorf("the range [%s] is not [first:last] or [first:last,first:last], counted from 0",
			text)
	}
	return Range{r, c}, nil
}

func parseSpan(text string) (Span, bool) {
	from, to, _ := strings.Cut(strings.TrimSpace(text), ":")
	first, err1 := strconv.ParseInt(from, 10, 32)
	last, err2 := strconv.ParseInt(to, 10, 32)
	if err1 != nil || err2 != nil {
		return Span{}, strings.TrimSpace(text) == ":"
	}
	return Span{int32(first), int32(last + 1)}, 0 <= first && first <= last && last < math.MaxInt32
}

// SelectRows returns the rows that r takes from an object that has the given number.
func (r Range) SelectRows(rows int) (first, end int, err error) {
	if r.Rows == (Span{}) {
		return 0, rows, nil
	}
	first, end = int(r.Rows.First), int(r.Rows.End)
	if first < 0 || first >= min(end, rows) || end-rowSlack > rows {
		return 0, 0, fmt.Errorf("the range %v does not fit %d rows", r, rows)
	}
	return first, min(end, rows), nil
}

func cropMatrix[F Real](m *Dense[F], first, end int, cols Span) error {
	left, right := int(cols.First), int(cols.End)
	if cols == (Span{}) {
		right = m.Cols
	}
	if left < 0 || left > right || right > m.Cols {
		return fmt.Errorf("the range of columns %v does not fit %d columns", cols, m.Cols)
	}
	data := m.Data[:0]
	for i := first; i < end; i++ {
		data = append(data, m.Row(i)[left:right]...)
	}
	*m = Dense[F]{end - first, right - left, data}
	return nil
}

var errNoColumns = errors.New("only a matrix can have a range of columns")

func cropSlice[T any](v *[]T, first, end int, cols Span) error {
	if cols != (Span{}) {
		return errNoColumns
	}
	*v = append((*v)[:0], (*v)[first:end]...)
	return nil
}

func cropPosterior(p *Posterior, first, end int, cols Span) error {
	before := p.start(first)
	if err := cropSlice(&p.Pairs, before, p.start(end), cols); err != nil {
		return err
	}
	p.Ends = append(p.Ends[:0], p.Ends[first:end]...)
	for i := range p.Ends {
		p.Ends[i] -= before
	}
	return nil
}
