package kio

import (
	"encoding/binary"
	"fmt"
	"math"
)

// Pair is a class and its weight.
type Pair struct {
	ID     int32
	Weight float32
}

// Posterior gives each frame any number of weighted classes.
type Posterior struct {
	// Pairs holds the frames' pairs, one frame after another.
	Pairs []Pair
	// Ends holds, for each frame, the index in Pairs at which the next frame starts.
	Ends []int
}

// Len returns the number of frames.
func (p *Posterior) Len() int { return len(p.Ends) }

// Frame returns the pairs of frame i, which share p's memory.
func (p *Posterior) Frame(i int) []Pair { return p.Pairs[p.start(i):p.Ends[i]] }

func (p *Posterior) start(i int) int {
	if i == 0 {
		return 0
	}
	return p.Ends[i-1]
}

// Append adds a frame.
func (p *Posterior) Append(pairs ...Pair) {
	p.Pairs = append(p.Pairs, pairs...)
	p.Ends = append(p.Ends, len(p.Pairs))
}

// Reset removes all frames and keeps their memory.
func (p *Posterior) Reset() { p.Pairs, p.Ends = p.Pairs[:0], p.Ends[:0] }

// SetLabels makes p give each frame its label with weight 1.
func (p *Posterior) SetLabels(labels []int32) {
	p.Pairs, p.Ends = resized(p.Pairs, len(labels)), resized(p.Ends, len(labels))
	for i, id := range labels {
		p.Pairs[i], p.Ends[i] = Pair{id, 1}, i+1
	}
}

// Hard reports whether every frame has one class of weight 1, so that frame i's label is p.Pairs[i].ID.
func (p *Posterior) Hard() bool {
	for i, end := range p.Ends {
		if end != i+1 || p.Pairs[i].Weight != 1 {
			return false
		}
	}
	return true
}

// Check reports the first frame, counted from 0, that cannot be a target for a network with this many outputs.
func (p *Posterior) Check(outputs int) error {
	for i := range p.Ends {
		for _, pair := range p.Frame(i) {
			switch weight := float64(pair.Weight); {
			case pair.ID < 0:
				return fmt.Errorf("frame %d has the negative label %d", i, pair.ID)
			case int(pair.ID) >= outputs:
				return fmt.Errorf("frame %d has label %d, but the network's outputs are 0 to %d; "+
					"if the labels are transition ids, turn them into pdf ids with ali-to-pdf", i, pair.ID, outputs-1)
			case math.IsNaN(weight) || math.IsInf(weight, 0):
				return fmt.Errorf("frame %d gives label %d the weight %v", i, pair.ID, weight)
			}
		}
	}
	return nil
}

// ReadPosterior reads a posterior into p.
func ReadPosterior(r *Reader, p *Posterior) error {
	p.Reset()
	if !r.Binary {
		return readTextPosterior(r, p)
	}
	frames, err := r.cellCount("a posterior")
	if err != nil {
		return err
	}
	for range frames {
		pairs, err := r.count()
		for ; err == nil && pairs > 0; pairs-- {
			err = readPair(r, p)
		}
		if err != nil {
			return fmt.Errorf("in frame %d of a posterior of %d (an alignment must go through ali-to-post first): %w",
				p.Len(), frames, err)
		}
		p.Append()
	}
	return nil
}

func readPair(r *Reader, p *Posterior) error {
	id, err := r.Int()
	if err != nil {
		return err
	}
	weight, err := r.Float()
	if err != nil {
		return err
	}
	p.Pairs = append(p.Pairs, Pair{id, weight})
	return checkValues(int64(len(p.Pairs)))
}

func readTextPosterior(r *Reader, p *Posterior) error {
	for {
		c, err := r.peekInLine()
		if err != nil || c == '\n' {
			return err
		}
		if err := r.openBracket(); err != nil {
			return fmt.Errorf("in frame %d of a posterior (an alignment must go through ali-to-post first): %w",
				p.Len(), err)
		}
		for c, _ = r.peekInLine(); c != ']'; c, _ = r.peekInLine() {
			if c == '\n' && r.buffered() > 0 {
				return fmt.Errorf(`frame %d of a posterior has no "]" on its line`, p.Len())
			}
			if err := readPair(r, p); err != nil {
				return fmt.Errorf("in frame %d of a posterior: %w", p.Len(), err)
			}
		}
		r.pos++
		p.Append()
		if err := checkValues(int64(p.Len())); err != nil {
			return err
		}
	}
}

// WritePosterior writes p.
func WritePosterior(w *Writer, p *Posterior) {
	if w.Binary {
		w.count(p.Len())
	}
	for i, end := range p.Ends {
		if end < p.start(i) || end > len(p.Pairs) {
			w.fail("frame %d of a posterior ends at pair %d of %d", i, end, len(p.Pairs))
			return
		}
		if w.Binary {
			w.count(end - p.start(i))
		}
		w.Text("[ ")
		for _, pair := range p.Frame(i) {
			w.Int(pair.ID)
			w.Float(pair.Weight)
		}
		w.Text("] ")
	}
	w.Text("\n")
}

// TargetForm says how targets are stored.
type TargetForm int

// The stored forms of targets.
const (
	// EitherForm is an object with no frames, or a binary one that is all zeros:
	// an alignment to class 0 and a posterior of empty frames have the same bytes.
	EitherForm TargetForm = iota
	AlignmentForm
	PosteriorForm
)

// PeekTargets tells, after [Reader.Begin], which form the next object has. It waits for the byte after an alignment.
func (r *Reader) PeekTargets() TargetForm {
	if !r.Binary {
		switch c, _ := r.peekInLine(); c {
		case '\n':
			return EitherForm
		case '[':
			return PosteriorForm
		}
		return AlignmentForm
	}
	if !r.fill(cell) || r.buf[r.pos] != 4 {
		return EitherForm
	}
	size := cell * (1 + int64(binary.LittleEndian.Uint32(r.buf[r.pos+1:])))
	if size >= math.MaxInt32 {
		return EitherForm
	}
	if r.fill(int(size)+1) && isWidth(r.buf[r.pos+int(size)]) {
		return PosteriorForm
	}
	form := EitherForm
	for b := r.buf[r.pos+cell:][:min(int(size), r.buffered())-cell]; len(b) >= cell; b = b[cell:] {
		if b[0] == 8 {
			return PosteriorForm
		}
		if binary.LittleEndian.Uint32(b[1:]) != 0 {
			form = AlignmentForm
		}
	}
	return form
}
