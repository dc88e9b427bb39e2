package textmodel

import "github.com/kiln/kiln"

// Rows is a batch of rows of tokens, each of which holds one text or several. All four are integers [N, T].
type Rows struct {
	IDs kiln.Tensor
	// Types tell the two texts of a pair apart. The zero Tensor is zeros.
	Types kiln.Tensor
	// Positions count from 0 in each text. The zero Tensor counts along the row.
	Positions kiln.Tensor
	// Texts number the texts of each row from 1, with 0 for padding. A token sees only those with its own number.
	// The zero Tensor is one text a row, and a decoder's may then be padded at its end.
	Texts kiln.Tensor
}

// RowsOf returns the rows that a step is given as [Packing.Arrays].
func RowsOf(in []kiln.Tensor) Rows { return Rows{in[0], in[1], in[2], in[3]} }

// Packing lays texts out as [Rows], on the host.
type Packing struct {
	config                       *Config
	width                        int
	ids, types, positions, texts []int32
	used                         int // of the last row
	count                        int32
}

// NewPacking returns a packing with no rows yet, each of which will have width tokens.
func NewPacking(c *Config, width int) *Packing { return &Packing{config: c, width: width} }

// Len returns the number of rows.
func (p *Packing) Len() int { return len(p.ids) / p.width }

// Room returns how many more tokens the last row takes.
func (p *Packing) Room() int { return min(p.width-p.used, len(p.ids)) }

// NewRow adds a row of padding.
func (p *Packing) NewRow() {
	for _, plane := range []*[]int32{&p.ids, &p.types, &p.positions, &p.texts} {
		*plane = append(*plane, make([]int32, p.width)...)
	}
	p.used, p.count = 0, 0
}

// Add puts a text in the last row, which must have room. Types may be nil.
func (p *Packing) Add(ids, types []int32) {
	at, position := len(p.ids)-p.width+p.used, int32(0)
	p.used, p.count = p.used+len(ids), p.count+1
	copy(p.ids[at:], ids)
	copy(p.types[at:], types)
	for i, id := range ids {
		p.texts[at+i], p.positions[at+i] = p.count, position
		if p.config.family.skipsPad && id == p.config.Pad { // a text that spells it out
			p.positions[at+i] = -1
		} else {
			position++
		}
	}
}

// Arrays returns the inputs of a step, for [RowsOf].
func (p *Packing) Arrays() []*kiln.Array {
	var arrays []*kiln.Array
	for _, plane := range [][]int32{p.ids, p.types, p.positions, p.texts} {
		arrays = append(arrays, kiln.NewArray(plane, p.Len(), p.width))
	}
	return arrays
}
