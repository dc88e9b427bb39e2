package cuda_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/sim"
)

const gib = 1 << 30

// simulate is sim.Inside with claims of the test's own.
func simulate(t *testing.T, options ...sim.Option) bool {
	t.Helper()
	t.Setenv("KILN_CLAIMS", t.TempDir())
	return sim.Inside(t, options...)
}

func logTo(log io.Writer) cuda.Option { return cuda.Logger(slog.New(slog.NewTextHandler(log, nil))) }

func TestDevices(t *testing.T) {
	c := open(t)
	d := must(cuda.Devices())(t)[0]
	t.Logf("%+v", d)
	if d.Err != nil || d.ID() != "cuda:0" || d.Name == "" || len(d.UUID) != 40 || d.UUID != c.Device().UUID ||
		d.Major < 5 || d.Multiprocessors < 1 || d.L2Cache < 1<<10 || d.SharedMemory < 48<<10 ||
		d.FreeMemory <= 0 || d.FreeMemory > d.TotalMemory {
		t.Errorf("implausible device: %+v", d)
	}
	if !slices.ContainsFunc(d.Claims, func(c cuda.Claim) bool { return c.PID == os.Getpid() }) {
		t.Errorf("the claims %v lack this process", d.Claims)
	}
	free, total, err := c.Memory()
	if err != nil || free <= 0 || free > total {
		t.Errorf("Memory() = %d, %d, %v", free, total, err)
	}
}

func TestLibraries(t *testing.T) {
	open(t)
	for _, lib := range cuda.Libraries() {
		t.Logf("%+v", lib)
		if lib.Err != nil {
			fails(t, lib.Err, "tried", "install")
		} else if _, err := os.Stat(lib.Path); err != nil || !strings.Contains(lib.Version, ".") {
			t.Errorf("%+v: %v", lib, err)
		}
	}
}

func TestBandwidth(t *testing.T) {
	c := open(t)
	up, down, err := c.Bandwidth()
	t.Logf("to the device %.1f GB/s, to the host %.1f GB/s", up/1e9, down/1e9)
	if err != nil || up <= 0 || down <= 0 || c.PoolStats().InUse != 0 {
		t.Errorf("Bandwidth() = %v, %v, %v, leaving %+v", up, down, err, c.PoolStats())
	}
}

func TestNames(t *testing.T) {
	uuid := open(t).Device().UUID
	for _, name := range []string{"0", "cuda:0", uuid, "cuda:" + uuid[:14], strings.ToUpper(uuid)} {
		if got := openNamed(t, name).Device().UUID; got != uuid {
			t.Errorf("%s opened %s, want %s", name, got, uuid)
		}
	}
	for _, name := range []string{"cuda:99", "GPU-nothing"} {
		_, err := cuda.Open(name)
		is(t, err, cuda.ErrNoDevice)
		fails(t, err, name, uuid)
	}
	for _, name := range []string{"", "cpu", "cuda:", "cuda:-1", "GPU-", "MIG-"} {
		fails(t, second(cuda.Open(name)), `"auto"`)
	}
	fails(t, second(cuda.Open("auto", cuda.MemoryLimit(-1))), "negative")
}

func TestNoGPU(t *testing.T) {
	if !simulate(t, sim.Devices()) {
		return
	}
	is(t, second(cuda.Devices()), cuda.ErrNoDevice)
	_, err := cuda.Open("auto")
	is(t, err, cuda.ErrNoDevice)
	fails(t, err, "CUDA_VISIBLE_DEVICES")
}

func TestVisibleDevices(t *testing.T) {
	gpus := sim.Devices(sim.Device{Name: "a", Free: gib}, sim.Device{Name: "b"}, sim.Device{Name: "c", Free: 2 * gib})
	if !simulate(t, gpus, sim.Visible("2,0")) {
		return
	}
	var got []string
	for _, d := range must(cuda.Devices())(t) {
		got = append(got, fmt.Sprint(d.ID(), " ", d.Name, " ", d.FreeMemory/gib))
	}
	equal(t, got, []string{"cuda:0 c 2", "cuda:1 a 1"})
}

func TestAutoChoosesByClaimsThenFreeShare(t *testing.T) {
	if !simulate(t, sim.Devices(
		sim.Device{Memory: 16 * gib, Free: 8 * gib},
		sim.Device{Memory: 4 * gib, Free: 3 * gib},
		sim.Device{Memory: 4 * gib, Free: gib})) {
		return
	}
	var contexts []*cuda.Context
	for i, want := range []string{"cuda:1", "cuda:0", "cuda:2", "cuda:1", "cuda:0"} {
		var log bytes.Buffer
		contexts = append(contexts, openOwned(t, "auto", logTo(&log)))
		message := map[bool]string{false: "using GPU", true: "sharing a claimed GPU"}[i >= 3]
		got := contexts[i].Device().ID()
		if got != want || !strings.Contains(log.String(), message) || !strings.Contains(log.String(), want) {
			t.Errorf("job %d took %s and logged %q; want %s and %q", i, got, &log, want, message)
		}
	}
	ok(t, contexts[2].Close())
	if got := openNamed(t, "auto").Device().ID(); got != "cuda:2" {
		t.Errorf("took %s, want the released cuda:2", got)
	}
}

func TestUnusableGPUsHideNoOthers(t *testing.T) {
	if !simulate(t, sim.Devices(sim.Device{Busy: true}, sim.Device{Broken: true}, sim.Device{Free: gib})) {
		return
	}
	var log bytes.Buffer
	c := openNamed(t, "auto", logTo(&log))
	if c.Device().ID() != "cuda:2" || strings.Count(log.String(), "passing over") != 2 {
		t.Errorf("took %s and logged:\n%s", c.Device().ID(), &log)
	}
	holds(t, c.Stream(), floats(t, c.Stream(), 4), 0)
	fails(t, second(cuda.Open("cuda:0")), "exclusive mode")

	devices := must(cuda.Devices())(t)
	fails(t, devices[0].Err, "exclusive mode")
	fails(t, devices[1].Err, "ECC")
	if len(devices[0].Claims)+len(devices[1].Claims) != 0 || devices[2].Err != nil {
		t.Errorf("got %+v", devices)
	}
}

func TestAutoTakesAnOldGPULast(t *testing.T) {
	if !simulate(t, sim.Devices(sim.Device{SM: 61}, sim.Device{SM: 89, Free: gib}, sim.Device{SM: 70})) {
		return
	}
	for range 2 { // the second time it is claimed too
		equal(t, []string{openNamed(t, "auto").Device().ID()}, []string{"cuda:1"})
	}
	onlyOld := cuda.Require(func(d cuda.Device) error {
		if d.Major > 6 {
			return errors.New("too new")
		}
		return nil
	})
	equal(t, []string{openNamed(t, "auto", onlyOld).Device().ID()}, []string{"cuda:0"})
	_, err := cuda.Open("cuda:2", onlyOld)
	is(t, err, cuda.ErrNoDevice)
	fails(t, err, "cuda:2: too new")
}

func TestMIG(t *testing.T) {
	if !simulate(t, sim.Devices(sim.Device{}, sim.Device{MIG: 1, Free: gib}, sim.Device{MIG: 1})) {
		return
	}
	all := must(cuda.Devices())(t)
	whole, slice := all[0], all[1]
	if !strings.HasPrefix(whole.UUID, "GPU-") || !strings.HasPrefix(slice.UUID, "MIG-") || slice.FreeMemory != gib ||
		slice.BusID != all[2].BusID || slice.BusID == whole.BusID {
		t.Fatalf("got %+v", all)
	}
	uuid := slice.UUID
	for _, name := range []string{uuid, "cuda:" + uuid, "cuda:" + strings.ToLower(uuid[:12]), "GPU-" + uuid[4:]} {
		equal(t, []string{openNamed(t, name).Device().UUID}, []string{uuid})
	}
	if claims := must(cuda.Devices())(t)[2].Claims; len(claims) != 0 {
		t.Errorf("the other instance has the claims %v", claims)
	}
	_, err := cuda.Open("cuda:MIG-nothing")
	is(t, err, cuda.ErrNoDevice)
	fails(t, err, uuid, "CUDA_VISIBLE_DEVICES")
}

func TestGoroutinesGetTheirOwnGPUs(t *testing.T) {
	if !simulate(t, sim.Devices(make([]sim.Device, 8)...)) {
		return
	}
	got := make([]int, 8)
	var wg sync.WaitGroup
	for i := range got {
		wg.Go(func() { got[i] = openNamed(t, "auto").Device().Index })
	}
	wg.Wait()
	slices.Sort(got)
	equal(t, got, []int{0, 1, 2, 3, 4, 5, 6, 7})
}

// jobVar makes the test binary a job that opens the GPU of that name.
const jobVar = "KILN_TEST_JOB"

// job prints which GPU it got and how many had claimed it, and keeps it until its input ends.
func job(name string) {
	c, err := cuda.Open(name, cuda.Logger(nil))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer c.Close()
	fmt.Println(c.Device().ID(), len(c.Device().Claims))
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func TestProcessesGetTheirOwnGPUs(t *testing.T) {
	const gpus = 8
	t.Setenv("KILN_CLAIMS", t.TempDir())
	env := append(sim.Env(t, sim.Devices(make([]sim.Device, gpus)...)), jobVar+"=auto")
	start := func() (*exec.Cmd, func() string) {
		cmd := exec.CommandContext(t.Context(), must(os.Executable())(t))
		cmd.Env = env
		must(cmd.StdinPipe())(t)
		out := bufio.NewReader(must(cmd.StdoutPipe())(t))
		ok(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test kills it
		return cmd, func() string { return strings.TrimSpace(must(out.ReadString('\n'))(t)) }
	}

	var jobs [gpus]*exec.Cmd
	var answers [gpus]func() string
	for i := range jobs {
		jobs[i], answers[i] = start()
	}
	var got, want []string
	for i, answer := range answers {
		got, want = append(got, answer()), append(want, fmt.Sprintf("cuda:%d 0", i))
	}
	equal(t, slices.Sorted(slices.Values(got)), want)

	ok(t, jobs[5].Process.Kill())
	fails(t, jobs[5].Wait(), "killed")
	if _, answer := start(); answer() != got[5] {
		t.Errorf("a new job did not take %q from the killed one", got[5])
	}
	for _, want := range []string{"cuda:0 1", "cuda:1 1"} {
		_, answer := start()
		equal(t, []string{answer()}, []string{want})
	}
}
