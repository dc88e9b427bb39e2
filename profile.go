package kiln

import (
	"errors"
	"io"

	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/format/profile"
)

// Profile is the time that each kernel and library call of an engine's runs took, with the line of your code that it
// comes from. A fused kernel is named for the calls in it, and a mark (') means a gradient.
type Profile struct {
	engine   *Engine
	recorder profile.Recorder
}

// StartProfile times every run from now until [Profile.Stop]. A GPU then runs each step's kernels one after another,
// and Run waits for them. An engine with no profile does no work for one.
func (e *Engine) StartProfile() (*Profile, error) {
	p := &Profile{engine: e}
	err := e.do(func(*engine.Store) error {
		if e.profile != nil {
			return errors.New("the engine already has a profile running")
		}
		e.profile = p
		e.device.Profile(&p.recorder)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Stop ends the profile, if closing the engine has not.
func (p *Profile) Stop() {
	_ = p.engine.do(func(*engine.Store) error { // it fails only if the engine is closed
		if p.engine.profile == p {
			p.engine.profile = nil
			p.engine.device.Profile(nil)
		}
		return nil
	})
}

// WriteTable writes the calls, time and share of each op and line, the longest first.
func (p *Profile) WriteTable(w io.Writer) error { return p.recorder.WriteTable(w) }

// WriteTrace writes a timeline of the first million calls, as JSON that Perfetto opens.
func (p *Profile) WriteTrace(w io.Writer) error { return p.recorder.WriteTrace(w) }
