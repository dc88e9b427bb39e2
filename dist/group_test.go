package dist_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
)

// faulty has the ranks run a step with a sum again and again. Part way, one of them does something else.
func faulty(culprit int, fault func(ctx context.Context, g *dist.Group) error) scenario {
	return func(ctx context.Context, g *dist.Group, eng *kiln.Engine) error {
		step := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor { return g.Sum(in[0]) })
		for i := 0; ; i++ {
			if i == 4 && g.Rank() == culprit {
				return fault(ctx, g)
			}
			out, err := step.Run(ctx, kiln.Scalar(1))
			if err == nil {
				err = out[0].Wait(ctx)
			}
			if err != nil {
				return err
			}
			same("a sum", out[0], kiln.Scalar(g.Size()))
		}
	}
}

func TestFaultsInOneProcessNameTheRank(t *testing.T) {
	t.Parallel()
	broken, release := errors.New("the disk is full"), make(chan struct{})
	t.Cleanup(func() { close(release) })
	for want, fault := range map[string]func(context.Context, *dist.Group) error{
		"rank 1: the disk is full":     func(context.Context, *dist.Group) error { return broken },
		"rank 1: panic: oh":            func(context.Context, *dist.Group) error { panic("oh") },
		"rank 1: its goroutine exited": func(context.Context, *dist.Group) error { runtime.Goexit(); return nil },
		"rank 1 left the job":          func(context.Context, *dist.Group) error { return nil },
		"rank 1 is stuck":              func(context.Context, *dist.Group) error { <-release; return nil },
		"rank 1: the disk": func(ctx context.Context, g *dist.Group) error {
			g.Abort(broken)
			<-ctx.Done()
			return nil
		},
		"rank 1 is out of step: it began Barrier, and rank 0 began a step's sum of [i64[1]]": func(ctx context.Context,
			g *dist.Group) error {
			return g.Barrier(ctx)
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			timeout := time.Minute
			if strings.Contains(want, "stuck") {
				timeout = 2 * time.Second
			}
			err := together(t, "cpu", 3, faulty(1, fault), dist.Timeout(timeout))
			if err == nil || !strings.HasPrefix(err.Error(), want) ||
				strings.Contains(want, "disk") != errors.Is(err, broken) {
				t.Errorf("got the error %v", err)
			}
		})
	}
}

func TestAContextThatEndsInACollectiveFailsTheGroup(t *testing.T) {
	err := together(t, "cpu", 2, func(ctx context.Context, g *dist.Group, _ *kiln.Engine) error {
		if g.Rank() == 0 {
			<-ctx.Done()
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		return g.Barrier(ctx)
	})
	wantText(t, err, "rank 1")
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got the error %v", err)
	}
}
