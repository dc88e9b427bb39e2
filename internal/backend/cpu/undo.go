package cpu

import (
	"context"
	"slices"
	"time"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// undoLog lets a run stop when its context ends, with no variable changed. It keeps the old value of each variable
// that is about to be written, such as a counter or a batch norm's statistics, while that costs little beside the time
// that the run has taken. After the first that would cost more, the run goes on to its end.
type undoLog struct {
	ctx         context.Context // nil once the run cannot stop
	needed      bool            // whatever it costs, since a user's code may yet fail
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
	if u.ctx == nil && !u.needed {
		u.live, u.saved = nil, nil
		return nil
	}
	if u.ctx != nil && u.ctx.Err() != nil {
		return u.ctx.Err()
	}
	for _, s := range step.Changes() {
		u.bytes += int64(s.Bytes)
		if !u.needed && u.bytes > undoBytes+undoRate*time.Since(u.began).Microseconds() {
			*u = undoLog{}
			return nil
		}
		u.live, u.saved = append(u.live, m.of(s)), append(u.saved, slices.Clone(m.of(s)))
	}
	return nil
}

func runsUserCode(n *ir.Node) bool {
	if scan, ok := n.Attr.(*ir.Scan); ok {
		return slices.ContainsFunc(scan.Body.Nodes, runsUserCode)
	}
	_, host := n.Attr.(ir.HostCall)
	_, collective := n.Attr.(*backend.Collective)
	return host && !collective
}

func (u *undoLog) restore() {
	for i, old := range slices.Backward(u.saved) {
		copy(u.live[i], old)
	}
}
