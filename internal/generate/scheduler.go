package generate

import (
	"context"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/textmodel"
)

// pageSize is the tokens in a page of the cache. Page 0, like lane 0, belongs to nobody: padding is written there.
const pageSize = 16

func pagesFor(tokens int) int { return (tokens + pageSize - 1) / pageSize }

type scheduler struct {
	Settings
	device *device

	waiting, running     []*sequence // oldest first
	freePages, freeLanes []int32
	queued               []step
}

// step is a queued draw of a token for each of some sequences.
type step struct {
	sequences []*sequence
	tokens    *kiln.Array
}

func newScheduler(eng *kiln.Engine, model *textmodel.Model, settings Settings) *scheduler {
	s := &scheduler{Settings: settings, device: newDevice(eng, model, settings)}
	for page := pagesFor(s.Places); page > 0; page-- {
		s.freePages = append(s.freePages, int32(page))
	}
	for lane := s.Batch; lane > 0; lane-- {
		s.freeLanes = append(s.freeLanes, int32(lane))
	}
	return s
}

func pop(stack *[]int32) int32 {
	top := (*stack)[len(*stack)-1]
	*stack = (*stack)[:len(*stack)-1]
	return top
}

func (s *scheduler) run(ctx context.Context, arrivals <-chan *sequence) {
	for ctx.Err() == nil {
		if len(s.waiting)+len(s.running)+len(s.queued) == 0 {
			select {
			case seq := <-arrivals:
				s.waiting = append(s.waiting, seq)
			case <-ctx.Done():
			}
		}
		for more := true; more; {
			select {
			case seq := <-arrivals:
				s.waiting = append(s.waiting, seq)
			default:
				more = false
			}
		}
		// A step is not cancelled, since that would leave its error with an engine that others may share.
		if err := s.round(context.WithoutCancel(ctx)); err != nil {
			s.fail(s.running, err)
		}
	}
	s.fail(slices.Concat(s.running, s.waiting), ErrClosed)
}

func (s *scheduler) fail(sequences []*sequence, err error) {
	for _, seq := range sequences {
		seq.finish(err)
	}
	for _, queued := range s.queued {
		for _, seq := range queued.sequences {
			seq.finish(err)
		}
	}
	s.queued = nil
}

func (s *scheduler) round(ctx context.Context) error {
	s.retire()
	if err := s.admit(ctx); err != nil {
		return err
	}
	inPrompt := func(seq *sequence) bool { return seq.length()-seq.fed > 1 }
	i := slices.IndexFunc(s.running, inPrompt)
	if i >= 0 {
		seq := s.running[i]
		if err := s.feed(ctx, []*sequence{seq}, min(seq.length()-seq.fed, s.Chunk)); err != nil {
			return err
		}
	}
	if err := s.grow(); err != nil {
		return err
	}
	batch := slices.DeleteFunc(slices.Clone(s.running), func(seq *sequence) bool {
		return inPrompt(seq) || seq.wanted() == 0 || seq.ended
	})
	if len(batch) > 0 {
		return s.feed(ctx, batch, 1)
	} else if i < 0 {
		return s.collect(0)
	}
	return nil
}

// retire drops the sequences that are over. Steps take effect in order, so their pages can be used again at once.
func (s *scheduler) retire() {
	s.waiting = slices.DeleteFunc(s.waiting, (*sequence).over)
	s.running = slices.DeleteFunc(s.running, func(seq *sequence) bool {
		over := seq.over()
		if over {
			s.release(seq)
		}
		return over
	})
}

func (s *scheduler) release(seq *sequence) {
	slices.Reverse(seq.pages)
	s.freePages, s.freeLanes = append(s.freePages, seq.pages...), append(s.freeLanes, int32(seq.lane))
	seq.pages, seq.fed = nil, 0
}

// admit starts the oldest waiting sequences, as long as that leaves a page for each running one to grow into.
func (s *scheduler) admit(ctx context.Context) error {
	for len(s.waiting) > 0 && len(s.freeLanes) > 0 {
		seq := s.waiting[0]
		if pagesFor(seq.length())+len(s.running) > len(s.freePages) {
			break
		}
		s.waiting, s.running = slices.Delete(s.waiting, 0, 1), append(s.running, seq)
		seq.lane = int(pop(&s.freeLanes))
		for range pagesFor(seq.length()) {
			seq.pages = append(seq.pages, pop(&s.freePages))
		}
		if seq.Penalty == 1 {
			continue
		}
		if err := s.device.remember(ctx, seq); err != nil {
			return err
		}
	}
	return nil
}

// grow gives each running sequence a place for its next token. The newest ones wait again if there are too few.
func (s *scheduler) grow() error {
	for {
		i := slices.IndexFunc(s.running, func(seq *sequence) bool {
			return !seq.ended && seq.wanted() > 0 && len(seq.pages) < pagesFor(seq.length())
		})
		switch {
		case i < 0:
			return nil
		case len(s.freePages) > 0:
			s.running[i].pages = append(s.running[i].pages, pop(&s.freePages))
		case len(s.queued) > 0 || slices.ContainsFunc(s.running, (*sequence).over):
			if err := s.collect(0); err != nil {
				return err
			}
			s.retire()
		default:
			last := len(s.running) - 1
			s.release(s.running[last])
			s.waiting, s.running = slices.Insert(s.waiting, 0, s.running[last]), slices.Delete(s.running, last, last+1)
		}
	}
}

// feed queues the next count tokens of each sequence and, if that is all that they have, the draw of one more.
func (s *scheduler) feed(ctx context.Context, batch []*sequence, count int) error {
	if err := s.device.forward(ctx, batch, count); err != nil {
		return err
	}
	for _, seq := range batch {
		seq.fed += count
	}
	if batch[0].fed < batch[0].length() {
		return nil
	}
	tokens, err := s.device.draw(ctx, batch)
	if err != nil {
		return err
	}
	for _, seq := range batch {
		seq.pending++
	}
	s.queued = append(s.queued, step{batch, tokens})
	return s.collect(s.ahead)
}

// collect waits for the tokens of all but the last few steps, and hands them out.
func (s *scheduler) collect(leave int) error {
	for len(s.queued) > leave {
		tokens, err := kiln.Data[int32](s.queued[0].tokens)
		if err != nil {
			return err
		}
		for i, seq := range s.queued[0].sequences {
			seq.receive(tokens[i])
		}
		s.queued = slices.Delete(s.queued, 0, 1)
	}
	return nil
}
