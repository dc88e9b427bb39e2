package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"time"

	"github.com/kiln/kiln/internal/job"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend/cpu"
	"github.com/kiln/kiln/internal/backend/gpu"
)

func init() { register[devicesCommand]("devices", "List the CPU, the GPUs and NVIDIA's libraries.") }

type devicesCommand struct {
	JSON      bool `help:"Print the list as JSON."`
	Bandwidth bool `help:"Also time copies between pinned host memory and each GPU."`
}

func (*devicesCommand) Help() string {
	return "Each GPU comes with its memory and the jobs that have claimed it, or the reason that it cannot be used. " +
		"Each library comes with its version and path, or where it was looked for and how to install it. " +
		"A machine with no GPU is not an error.\n\nExample:\n\n  kiln devices --bandwidth"
}

// inventory is what the command prints. Sizes are in bytes, and rates in bytes a second.
type inventory struct {
	Devices   []deviceEntry  `json:"devices"`
	NoGPU     string         `json:"no_gpu,omitempty"`
	Libraries []libraryEntry `json:"libraries"`
}

type deviceEntry struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Threads int    `json:"threads,omitempty"`
	*gpuEntry
}

type gpuEntry struct {
	UUID        string          `json:"uuid"`
	Capability  string          `json:"compute_capability"`
	FreeMemory  int64           `json:"free_memory"`
	TotalMemory int64           `json:"total_memory"`
	Exclusive   bool            `json:"exclusive"`
	Claims      []claimEntry    `json:"claims"`
	Bandwidth   *bandwidthEntry `json:"bandwidth,omitempty"`
	Error       string          `json:"error,omitempty"`
}

type claimEntry struct {
	PID     int       `json:"pid"`
	User    string    `json:"user"`
	Program string    `json:"program"`
	Since   time.Time `json:"since"`
}

type bandwidthEntry struct {
	ToDevice float64 `json:"to_device,omitempty"`
	ToHost   float64 `json:"to_host,omitempty"`
	Error    string  `json:"error,omitempty"`
}

type libraryEntry struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	Path    string `json:"path,omitempty"`
	Error   string `json:"error,omitempty"`
}

func (c *devicesCommand) run(ctx context.Context, con *job.Console) error {
	gpus, err := cuda.Devices()
	all := inventory{
		Devices: []deviceEntry{{ID: "cpu", Name: cpu.Hardware(), Threads: runtime.GOMAXPROCS(0)}},
		NoGPU:   errorText(err),
	}
	for _, d := range gpus {
		if err := ctx.Err(); err != nil {
			return err
		}
		if d.Err == nil {
			d.Err = gpu.Supports(d)
		}
		entry := describeGPU(d)
		if c.Bandwidth && d.Err == nil {
			entry.Bandwidth = measureBandwidth(d.ID())
		}
		all.Devices = append(all.Devices, deviceEntry{ID: d.ID(), Name: d.Name, gpuEntry: entry})
	}
	for _, lib := range cuda.Libraries() {
		all.Libraries = append(all.Libraries, libraryEntry{lib.Name, lib.Version, lib.Path, errorText(lib.Err)})
	}
	if c.JSON {
		return json.NewEncoder(con.Stdout).Encode(all)
	}
	_, err = io.WriteString(con.Stdout, all.String())
	return err
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func describeGPU(d cuda.Device) *gpuEntry {
	entry := &gpuEntry{
		UUID: d.UUID, Capability: fmt.Sprintf("%d.%d", d.Major, d.Minor), FreeMemory: d.FreeMemory,
		TotalMemory: d.TotalMemory, Exclusive: d.Exclusive, Claims: []claimEntry{}, Error: errorText(d.Err),
	}
	for _, claim := range d.Claims {
		entry.Claims = append(entry.Claims, claimEntry(claim))
	}
	return entry
}

func measureBandwidth(id string) *bandwidthEntry {
	gpu, err := cuda.Open(id, cuda.Logger(nil))
	if err != nil {
		return &bandwidthEntry{Error: err.Error()}
	}
	toDevice, toHost, err := gpu.Bandwidth()
	err = errors.Join(err, gpu.Close())
	if err != nil {
		return &bandwidthEntry{Error: err.Error()}
	}
	return &bandwidthEntry{ToDevice: toDevice, ToHost: toHost}
}

func (all inventory) String() string {
	var text strings.Builder
	entry := func(label string, lines ...string) {
		for line := range strings.Lines(strings.Join(lines, "\n")) {
			fmt.Fprintf(&text, "%-9s %s\n", label, strings.TrimSpace(line))
			label = ""
		}
	}
	for _, d := range all.Devices {
		if d.gpuEntry == nil {
			entry(d.ID, fmt.Sprintf("%s, %d threads", d.Name, d.Threads))
		} else {
			entry(d.ID, d.lines(d.Name)...)
		}
	}
	if reason := all.NoGPU; reason != "" {
		if driver := all.Libraries[0]; driver.Error != "" {
			reason = "the driver is not loaded; see below"
		}
		entry("no GPU", reason)
	}
	text.WriteString("\n")
	for _, lib := range all.Libraries {
		if lib.Error == "" {
			entry(lib.Name, fmt.Sprintf("%-10s %s", lib.Version, lib.Path))
		} else {
			entry(lib.Name, strings.TrimSpace(lib.Path+"\n"+lib.Error))
		}
	}
	return text.String()
}

func (g *gpuEntry) lines(name string) []string {
	const gib, gb = 1 << 30, 1e9
	lines := []string{fmt.Sprintf("%s, compute capability %s", name, g.Capability), g.UUID}
	if g.Error != "" {
		lines = append(lines, "cannot be used: "+g.Error)
	} else {
		lines = append(lines, fmt.Sprintf("%.1f of %.1f GiB free",
			float64(g.FreeMemory)/gib, float64(g.TotalMemory)/gib))
	}
	for _, c := range g.Claims {
		lines = append(lines, fmt.Sprintf("claimed by %s (pid %d, user %s) since %s",
			c.Program, c.PID, c.User, c.Since.Local().Format(time.DateTime)))
	}
	if b := g.Bandwidth; b != nil && b.Error != "" {
		lines = append(lines, "copies could not be timed: "+b.Error)
	} else if b != nil {
		lines = append(lines, fmt.Sprintf("pinned copies: %.1f GB/s to the GPU, %.1f GB/s to the host",
			b.ToDevice/gb, b.ToHost/gb))
	}
	return lines
}
