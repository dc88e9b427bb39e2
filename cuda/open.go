package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/internal/nv/claim"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/nvrtc"
)

// Open claims a GPU, returns a new context on it, and logs which it took. The name is one of:
//
//   - "auto" or "cuda": the unclaimed GPU with the largest share of its memory free. If all are claimed, it
//     shares the one with the fewest claims. A GPU that fails to open, or fails [Require], is passed over.
//     One before compute capability 7.5, which CUDA 13 has dropped, is taken only if there is no other.
//   - an index, as "1" or "cuda:1"
//   - a UUID, as "GPU-5a1f…" or "cuda:GPU-5a1f…", or enough of its start to tell it from the others
//   - a MIG instance's UUID, as "MIG-c2b0…" or "cuda:MIG-c2b0…", likewise
//
// Claims are seen by every process on the host, and end with the context or with its process.
// If no GPU of that name can be used, the error wraps [ErrNoDevice].
func Open(name string, opts ...Option) (*Context, error) {
	c, err := open(name, apply(options{logger: slog.Default()}, opts))
	return c, c.fail(fmt.Sprintf("Open %q", name), err)
}

func open(name string, o options) (*Context, error) {
	if o.limit < 0 {
		return nil, fmt.Errorf("the memory limit %d is negative", o.limit)
	}
	sel, err := parseName(name)
	err = cmp.Or(err, driver.Fault())
	if err != nil {
		return nil, err
	}
	devices, err := describeAll()
	if err != nil {
		return nil, err
	}
	devices, err = sel.filter(devices)
	if err != nil {
		return nil, err
	}
	for i := range devices {
		d := &devices[i]
		if d.Err == nil && o.require != nil {
			d.Err = o.require(*d)
		}
		if len(devices) > 1 {
			d.probe(false)
		}
	}
	for slices.ContainsFunc(devices, func(d Device) bool { return d.Err == nil }) {
		var d *Device
		taken := claim.Take(func(holders map[string][]claim.Holder) string {
			for i := range devices {
				devices[i].setClaims(holders)
			}
			d = bestDevice(devices)
			return d.UUID
		})
		c, err := newContext(*d, o)
		if err == nil {
			c.claim = taken
			c.logChoice(o.logger, devices)
			return c, nil
		}
		taken.Release()
		d.Err = d.explainOpenError(err)
	}
	var reasons []string
	for _, d := range devices {
		reasons = append(reasons, fmt.Sprintf("%s: %v", d.ID(), d.Err))
	}
	return nil, fmt.Errorf("%w: %s", ErrNoDevice, strings.Join(reasons, "; "))
}

// bestDevice returns the usable device that "auto" takes, or nil.
func bestDevice(devices []Device) (best *Device) {
	for i := range devices {
		d := &devices[i]
		if d.Err == nil && (best == nil || d.betterThan(best)) {
			best = d
		}
	}
	return best
}

func (d *Device) betterThan(other *Device) bool {
	if current := d.sm() >= nvrtc.OldestSM; current != (other.sm() >= nvrtc.OldestSM) {
		return current
	}
	if len(d.Claims) != len(other.Claims) {
		return len(d.Claims) < len(other.Claims)
	}
	return d.freeShare() > other.freeShare()
}

func (d *Device) freeShare() float64 { return float64(d.FreeMemory) / float64(max(d.TotalMemory, 1)) }

func (c *Context) logChoice(log *slog.Logger, candidates []Device) {
	for _, d := range candidates {
		if d.Err != nil {
			log.Warn("passing over a GPU", "device", d.ID(), "reason", d.Err)
		}
	}
	if c.claim.Err != nil {
		log.Warn("other processes cannot see this GPU claim; set "+claim.DirVar+" to a folder that they share",
			"reason", c.claim.Err)
	}
	d := c.device
	attrs := []any{"device", d.ID(), "name", d.Name, "uuid", d.UUID, "free", byteCount(d.FreeMemory).String()}
	if len(d.Claims) == 0 {
		log.Info("using GPU", attrs...)
		return
	}
	var others []string
	for _, other := range d.Claims {
		others = append(others, fmt.Sprintf("%s (pid %d)", other.Program, other.PID))
	}
	log.Warn("sharing a claimed GPU", append(attrs, "with", strings.Join(others, ", "))...)
}

// A selector is a parsed name. With no field set it selects every GPU.
type selector struct {
	index *int
	mig   bool   // the name starts with "MIG-"
	uuid  string // in lower case, and without "GPU-" or "MIG-"
}

func parseName(name string) (selector, error) {
	if name == "auto" || name == "cuda" {
		return selector{}, nil
	}
	rest := strings.ToLower(strings.TrimPrefix(name, "cuda:"))
	if index, err := strconv.Atoi(rest); err == nil && index >= 0 {
		return selector{index: &index}, nil
	}
	if kind, uuid, _ := strings.Cut(rest, "-"); (kind == "gpu" || kind == "mig") && uuid != "" {
		return selector{uuid: uuid, mig: kind == "mig"}, nil
	}
	return selector{}, errors.New(
		`a GPU's name is "auto", an index such as "cuda:0", or a UUID that starts with "GPU-" or "MIG-"`)
}

func (sel selector) filter(devices []Device) ([]Device, error) {
	var found []Device
	var all []string
	for _, d := range devices {
		all = append(all, fmt.Sprintf("%s (%s)", d.ID(), d.UUID))
		_, uuid, _ := strings.Cut(d.UUID, "-")
		if (sel.index == nil || *sel.index == d.Index) && strings.HasPrefix(uuid, sel.uuid) {
			found = append(found, d)
		}
	}
	switch {
	case len(found) == 0 && sel.mig:
		return nil, fmt.Errorf("%w by that name: there is only %s; "+
			"a process may see just one MIG instance, so name it in CUDA_VISIBLE_DEVICES",
			ErrNoDevice, strings.Join(all, ", "))
	case len(found) == 0:
		return nil, fmt.Errorf("%w by that name: there is only %s", ErrNoDevice, strings.Join(all, ", "))
	case len(found) > 1 && sel.uuid != "":
		return nil, fmt.Errorf("more than one UUID starts that way: %s", strings.Join(all, ", "))
	}
	return found, nil
}
