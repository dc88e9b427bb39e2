package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/kiln/kiln/internal/nv/claim"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/nvml"
)

// Device describes a GPU. Sizes are in bytes.
type Device struct {
	Index           int // among the GPUs that CUDA_VISIBLE_DEVICES leaves
	Name            string
	UUID            string // as nvidia-smi prints it: "GPU-…", or "MIG-…" for a MIG instance
	BusID           string // the card's PCI address, which its MIG instances share
	Major, Minor    int    // the compute capability
	Multiprocessors int
	L2Cache         int
	SharedMemory    int // the most that one block can have
	FreeMemory      int64
	TotalMemory     int64
	Exclusive       bool    // only one process at a time may use it
	Claims          []Claim // the oldest first
	Err             error   // why it cannot be used; other fields may then be unset

	handle driver.Device
}

// ID returns the name that [Open] knows the GPU by, such as "cuda:0".
func (d Device) ID() string { return fmt.Sprintf("cuda:%d", d.Index) }

// sm returns the compute capability as 10*major + minor.
func (d Device) sm() int { return 10*d.Major + d.Minor }

// Claim is an open context's notice to other jobs on the host that it uses a GPU.
type Claim struct {
	PID     int
	User    string
	Program string
	Since   time.Time
}

// Devices lists the GPUs, those that cannot be used included. With none, the error wraps [ErrNoDevice].
// To learn whether a GPU works it opens the GPU, which takes some tenths of a second, unless another job's claim
// shows that it does.
func Devices() ([]Device, error) {
	devices, err := describeAll()
	if err != nil {
		return nil, fmt.Errorf("cuda: %w", err)
	}
	holders := claim.List()
	for i := range devices {
		d := &devices[i]
		d.setClaims(holders)
		d.probe(d.Exclusive || len(d.Claims) == 0)
	}
	return devices, nil
}

// describeAll leaves out free memory and claims, which cost more to find.
func describeAll() ([]Device, error) {
	var count int
	err := driver.Init()
	if err == nil {
		count, err = driver.DeviceCount()
	}
	if err == nil && count == 0 {
		err = driver.ErrNoDevice
	}
	if errors.Is(err, driver.ErrNoDevice) {
		err = fmt.Errorf("%w: check nvidia-smi and CUDA_VISIBLE_DEVICES", err)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoDevice, err)
	}
	devices := make([]Device, count)
	for i := range devices {
		devices[i] = describe(i)
	}
	return devices, nil
}

func describe(index int) Device {
	d := Device{Index: index}
	d.handle, d.Err = driver.DeviceAt(index)
	if d.Err != nil {
		return d
	}
	var nameErr, uuidErr, busErr, memoryErr error
	d.Name, nameErr = d.handle.Name()
	d.UUID, uuidErr = d.handle.UUID()
	d.BusID, busErr = d.handle.BusID()
	d.TotalMemory, memoryErr = d.handle.TotalMemory()
	d.Err = cmp.Or(nameErr, uuidErr, busErr, memoryErr)
	attribute := func(a driver.Attribute) int {
		value, err := d.handle.Attribute(a)
		d.Err = cmp.Or(d.Err, err)
		return value
	}
	d.Major = attribute(driver.ComputeCapabilityMajor)
	d.Minor = attribute(driver.ComputeCapabilityMinor)
	d.Multiprocessors = attribute(driver.MultiprocessorCount)
	d.L2Cache = attribute(driver.L2CacheSize)
	d.SharedMemory = attribute(driver.MaxSharedMemoryPerBlockOptin)
	switch attribute(driver.ComputeMode) {
	case driver.ModeExclusiveProcess:
		d.Exclusive = true
	case driver.ModeProhibited:
		d.Err = errors.New("its compute mode is Prohibited (see nvidia-smi --compute-mode)")
	}
	return d
}

// probe finds the free memory. With try, or without NVML, it opens the GPU for a moment.
func (d *Device) probe(try bool) {
	if d.Err != nil {
		return
	}
	free, _, nvmlErr := nvml.Memory(d.UUID)
	if nvmlErr == nil {
		d.FreeMemory = min(free, d.TotalMemory)
		if !try {
			return
		}
	}
	c, err := newContext(*d, options{})
	if err == nil {
		if nvmlErr != nil {
			d.FreeMemory = c.device.FreeMemory // less what the context itself takes
		}
		err = c.Close()
	}
	d.Err = d.explainOpenError(err)
}

// explainOpenError rewords the failure to make a context on d.
func (d *Device) explainOpenError(err error) error {
	if d.Exclusive && errors.Is(err, driver.ErrDeviceUnavailable) {
		return fmt.Errorf("it is in exclusive mode and another process has it: %w", err)
	}
	return err
}

func (d *Device) setClaims(holders map[string][]claim.Holder) {
	d.Claims = nil
	for _, holder := range holders[d.UUID] {
		d.Claims = append(d.Claims, Claim(holder))
	}
}
