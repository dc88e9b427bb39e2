package generate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/textmodel"
)

// ErrClosed ends the requests of an engine that is closed.
var ErrClosed = errors.New("the model is closed")

// Settings size an engine. Those that are 0 are chosen by the device.
type Settings struct {
	Batch   int // the most sequences that run together
	Places  int // the tokens that the cache holds
	Chunk   int // the most tokens of a prompt in one step
	Compile []kiln.CompileOption

	ahead int // how many steps may be on their way while the next is queued
}

// Request is one text to continue. The caller has checked it: the ids are in the vocabulary, neither the prompt nor
// MaxTokens is empty, and together they fit [Engine.Context].
type Request struct {
	Prompt    []int32
	MaxTokens int
	End       []int32 // the tokens after which it stops
	Sampling
}

// Sampling is how a request's tokens are drawn.
type Sampling struct {
	Temperature float64 // 0 takes the likeliest
	TopK        int     // or 0
	TopP        float64 // up to 1
	Penalty     float64 // divides the positive scores of tokens so far, and multiplies the negative; 1 is none
	Seed        uint64
}

// Engine generates for one model.
type Engine struct {
	context  int
	arrivals chan *sequence
	stop     context.CancelFunc
	stopped  chan struct{}
	err      error // of releasing the device's memory, once stopped
}

// New starts an engine. It takes no memory on the device until the first request.
func New(eng *kiln.Engine, model *textmodel.Model, settings Settings) *Engine {
	s := newScheduler(eng, model, settings.complete(eng, model))
	ctx, stop := context.WithCancel(context.Background())
	e := &Engine{
		context:  min(model.Config.Context(), s.Places),
		arrivals: make(chan *sequence), stop: stop, stopped: make(chan struct{}),
	}
	go func() {
		defer close(e.stopped)
		s.run(ctx, e.arrivals)
		e.err = s.device.close()
	}()
	return e
}

func (s Settings) complete(eng *kiln.Engine, model *textmodel.Model) Settings {
	c, batch, chunk, budget := model.Config, 16, 128, int64(1<<30)
	if gpu := eng.GPU(); gpu != nil {
		batch, chunk, budget, s.ahead = 64, 1024, 4<<30, 1
		if free, _, err := gpu.Memory(); err == nil {
			budget = min(budget, free/2)
		}
	}
	perToken := int64(2 * c.Depth * c.KeyHeads * c.HeadWidth * 4)
	if model.Activations != kiln.Float32 {
		perToken /= 2
	}
	s.Batch, s.Chunk = cmp.Or(s.Batch, batch), cmp.Or(s.Chunk, chunk)
	s.Places = cmp.Or(s.Places, int(max(min(budget/perToken, int64(s.Batch)*int64(c.Context())), pageSize)))
	return s
}

// Context returns the most tokens that a prompt and its continuation can have together.
func (e *Engine) Context() int { return e.context }

// Close ends all requests, and frees the cache.
func (e *Engine) Close() error {
	e.stop()
	<-e.stopped
	return e.err
}

// Generate yields a request's new tokens, the last of which may be one of its End. A caller that stops reading, or
// whose context ends, frees its place.
func (e *Engine) Generate(ctx context.Context, req Request) iter.Seq2[int32, error] {
	return func(yield func(int32, error) bool) {
		ctx, leave := context.WithCancel(ctx)
		defer leave()
		seq := &sequence{Request: req, tokens: slices.Clone(req.Prompt), left: ctx.Done(), news: make(chan struct{}, 1)}
		select {
		case e.arrivals <- seq:
		case <-e.stopped:
			seq.finish(ErrClosed)
		case <-ctx.Done():
		}
		for read, ended := len(req.Prompt), false; !ended; {
			select {
			case <-seq.news:
			case <-ctx.Done():
			}
			seq.mu.Lock()
			fresh, err := seq.tokens[read:], cmp.Or(ctx.Err(), seq.err)
			read, ended = len(seq.tokens), seq.ended
			seq.mu.Unlock()
			for _, token := range fresh {
				if ctx.Err() != nil {
					err = ctx.Err()
					break
				}
				if !yield(token, nil) {
					return
				}
			}
			if err != nil {
				yield(0, err)
				return
			}
		}
	}
}

// sequence is a request on its way.
type sequence struct {
	Request
	left <-chan struct{} // closed when the caller has gone
	news chan struct{}

	mu     sync.Mutex // for the caller to read these three, which the scheduler writes
	tokens []int32    // the prompt, and what has arrived since
	ended  bool
	err    error

	lane    int     // its row in the device's tables, while it runs
	pages   []int32 // of the cache
	fed     int     // tokens that queued steps put in the cache
	pending int     // tokens that queued steps draw
}

// length counts the tokens so far, with those that have not arrived.
func (s *sequence) length() int { return len(s.tokens) + s.pending }

// wanted counts the tokens that are still to be drawn.
func (s *sequence) wanted() int { return len(s.Prompt) + s.MaxTokens - s.length() }

// receive takes a token that a step drew.
func (s *sequence) receive(token int32) {
	s.pending--
	switch {
	case s.ended:
	case token < 0:
		s.finish(fmt.Errorf("the model's scores for token %d are not finite numbers", len(s.tokens)+1))
	default:
		s.publish(func() {
			s.tokens = append(s.tokens, token)
			s.ended = slices.Contains(s.End, token) || len(s.tokens) == len(s.Prompt)+s.MaxTokens
		})
	}
}

func (s *sequence) finish(err error) {
	if !s.ended {
		s.publish(func() { s.ended, s.err = true, err })
	}
}

func (s *sequence) publish(change func()) {
	s.mu.Lock()
	change()
	s.mu.Unlock()
	select {
	case s.news <- struct{}{}:
	default:
	}
}

// over reports whether nobody waits for more.
func (s *sequence) over() bool {
	select {
	case <-s.left:
		return true
	default:
		return s.ended
	}
}
