package cuda

import (
	"cmp"
	"sync"

	"github.com/kiln/kiln/internal/nv/cudnn"
	"github.com/kiln/kiln/internal/nv/driver"
)

// cuDNN 9.14 loses about 40 KB of host memory with each handle that is destroyed. So a closed context leaves its
// handles to the others on its GPU, and only the last to close destroys them.

// handlePool is what the contexts on one GPU share.
type handlePool struct {
	mu       sync.Mutex
	contexts int
	handles  []cudnn.Handle
}

var handlePools sync.Map

// joinHandlePool counts a context, which must later leave.
func joinHandlePool(d driver.Device) *handlePool {
	found, _ := handlePools.LoadOrStore(d, new(handlePool))
	s := found.(*handlePool)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.contexts++
	return s
}

func (s *handlePool) take() (cudnn.Handle, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.handles) - 1; last >= 0 {
		h := s.handles[last]
		s.handles = s.handles[:last]
		return h, nil
	}
	return cudnn.NewHandle()
}

// leave takes the handles of a context whose work has ended. The GPU's context must be current.
func (s *handlePool) leave(handles []cudnn.Handle) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handles = append(s.handles, handles...)
	s.contexts--
	if s.contexts > 0 {
		return nil
	}
	for _, h := range s.handles {
		err = cmp.Or(err, h.Destroy())
	}
	s.handles = nil
	return err
}
