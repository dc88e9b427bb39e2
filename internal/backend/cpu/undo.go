package cpu

import (
	"context"
	"slices"
	"time"

	"github.com/kiln/kiln/internal/compiler"
)

// undoLog lets a run stop when its context ends, with no variable changed. It keeps the old value of each variable
// that is about to be written, such as a counter or a batch norm's statistics, while that costs little beside the time
// that the run has taken. After the first that would cost more, the run goes on to its end.
type undoLog struct {
	ctx         context.Context // nil once the run cannot stop
	began       time.Time
	bytes       int64
	live, saved [][]byte
}

// A run may save undoBytes, plus undoRate for each microsecond that it has taken: about 1% of the speed of copying.
const undoBytes, undoRate = 1 << 14, 64

// newUndoLog starts a run. One that other workers wait for cannot stop.
func newUndoLog(ctx context.Context, collective bool) *undoLog {
	if ctx.Done() == nil || collective {
		return &undoLog{}
	}
	return &undoLog{ctx: ctx, began: time.Now()}
}

// before returns the context's error if the run should stop now, and otherwise saves what the step changes.
func (u *undoLog) before(m *memory, step *compiler.Step) error {
	if u.ctx == nil {
		return nil
	}
	if err := u.ctx.Err(); err != nil {
		return err
	}
	for _, s := range step.Changes() {
		u.bytes += int64(s.Bytes)
		if u.bytes > undoBytes+undoRate*time.Since(u.began).Microseconds() {
			*u = undoLog{}
			return nil
		}
		u.live, u.saved = append(u.live, m.of(s)), append(u.saved, slices.Clone(m.of(s)))
	}
	return nil
}

func (u *undoLog) restore() {
	for i, old := range slices.Backward(u.saved) {
		copy(u.live[i], old)
	}
}
