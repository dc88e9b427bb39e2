package batch

// queue is utterances laid end to end, from which runs of frames are taken.
type queue struct {
	before, after int  // the context that a frame needs
	weightedOnly  bool // frames of weight 0 serve only as context
	frames        int  // that can be taken
	waiting       []*Utterance
	taken         int // of the first that waits
}

// piece is some frames of an utterance.
type piece struct {
	*Utterance
	from, to int
}

func (q *queue) counts(u *Utterance, frame int) bool {
	return !q.weightedOnly || len(u.Weights) == 0 || u.Weights[frame] > 0
}

func (q *queue) push(u *Utterance) {
	q.waiting = append(q.waiting, u)
	for frame := range u.Len() {
		if q.counts(u, frame) {
			q.frames++
		}
	}
}

// take removes frames, and returns them with the number of rows that they and their context fill.
func (q *queue) take(frames int) (pieces []piece, rows int) {
	for q.frames -= frames; frames > 0; {
		p := piece{q.waiting[0], q.taken, q.taken}
		for ; p.to < p.Len() && frames > 0; p.to++ {
			if q.counts(p.Utterance, p.to) {
				frames--
			}
		}
		q.taken = p.to
		if p.to == p.Len() {
			q.waiting[0] = nil
			q.waiting, q.taken = q.waiting[1:], 0
		}
		from, to := q.widen(p)
		pieces, rows = append(pieces, p), rows+to-from
	}
	return pieces, rows
}

func (q *queue) widen(p piece) (from, to int) {
	return max(p.from-q.before, 0), min(p.to+q.after, p.Len())
}

// lay places pieces in a block of one stream, and marks their frames.
func (q *queue) lay(b *Block, pieces []piece) {
	row := 0
	for _, p := range pieces {
		from, to := q.widen(p)
		b.Place(p.Utterance, from, to, row)
		for frame := p.from; frame < p.to; frame++ {
			if q.counts(p.Utterance, frame) {
				b.Marked[b.Frames] = int32(row + frame - from)
				b.Frames++
			}
		}
		row += to - from
	}
}
