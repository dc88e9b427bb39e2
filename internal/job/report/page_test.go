package report

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var screenshots = flag.String("screenshots", "", "a folder in which TestPages leaves a picture of each page")

// TestMain seeds the property. The flag -rapid.seed tries others.
func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true") // rapid defines both
	os.Exit(m.Run())
}

const hostile = `</title></pre></script>"'><img src=x onerror=alert(1)><script>alert(2)</script> &amp; {{.}} 猫`

const profileTable = `  share  total ms  calls  mean µs  op       source
  75.0%     1.500      2    750.0  MatMul'  model.go:42
  25.0%     0.500      1    500.0  Sigmoid  model.go:7
`

type pageCase struct {
	name string
	runs []Run
	want map[string]string // the text of the elements that each selector finds
}

func pageCases() []pageCase {
	usual, slow, mse := sample("exp", 14, 7, 12), sample("exp/slower", 9), sample("mse", 6)
	usual.Profile = profileTable
	usual.Epochs[13].CVLoss, usual.Epochs[13].CVAccuracy = 0.78901, new(0.7712)
	slow.Options = append(slow.Options, Option{"momentum", "0.9"})
	for i := range slow.Epochs {
		slow.Epochs[i].FramesPerSecond, slow.Epochs[i].LearnRate = 654321, slow.Epochs[i].LearnRate/4
	}
	for i := range mse.Epochs {
		mse.Epochs[i].CVAccuracy = nil
	}
	diverged := sample("diverged", 8, 3, 8)
	diverged.Epochs[2].CVLoss, diverged.Epochs[2].TrainLoss = 4e4, 900
	marked := sample(hostile, 3)
	marked.Unit, marked.Hardware, marked.Profile, marked.Options = hostile, hostile, hostile,
		[]Option{{hostile, hostile}}
	var many []Run
	for i := range 10 {
		many = append(many, sample(fmt.Sprint("exp/dnn-", strings.Repeat("x", i)), 5+3*i))
	}
	const every = "Loss|Accuracy|Learning rate|Speed"
	return []pageCase{
		{"usual", []Run{usual}, map[string]string{
			"figure h2": every, ".figures div:not(:last-child) dd": "0.7890|77.12%|14 of 14, 2 rejected",
			".rejected td:first-child": "7|12",
			"pre span:last-child":      "25.0%     0.500      1    500.0  Sigmoid  model.go:7",
		}},
		{"one-epoch", []Run{sample("first", 1)}, map[string]string{"figure h2": every}},
		{
			"long", []Run{sample("week", 1000, 400, 401, 950)}, map[string]string{
				"figure h2": every, "#epochs tr:last-child td:first-child": "1000",
			},
		},
		{"no-accuracy", []Run{mse}, map[string]string{"figure h2": "Loss|Learning rate|Speed"}},
		{
			"none-kept", []Run{sample("hopeless", 2, 1, 2)}, map[string]string{
				".figures div:nth-child(3) dd": "– of 2, 2 rejected",
			},
		},
		{
			"diverged", []Run{diverged}, map[string]string{
				"figure:first-child li.quiet":  "× rejected|↑ rejected, off the scale",
				".figures div:nth-child(3) dd": "7 of 8, 2 rejected",
			},
		},
		{"side-by-side", []Run{usual, slow, mse, {Name: "bare", Epochs: sample("", 4).Epochs}}, map[string]string{
			"#runs tbody th": "exp|exp/slower|mse|bare", ".differs th": "--max-epochs|--momentum",
			".differs td": "14|9|6|–|–|0.9|–|–", "#runs tr:nth-child(2) td:nth-child(6)": "654,321 frames/s",
		}},
		{"many", many, map[string]string{"h1": "10 runs"}},
		{"markup", []Run{marked}, map[string]string{
			"title": hostile + " · kiln", "h1": hostile, "header .quiet": hostile, ".options td": hostile,
			"pre": hostile, "img": "",
		}},
		{"markup-side-by-side", []Run{marked, mse}, map[string]string{"#runs tbody th": hostile + "|mse", "img": ""}},
	}
}

func writePage(t *testing.T, runs ...Run) string {
	var text bytes.Buffer
	check(t, WritePage(&text, runs...))
	path := filepath.Join(t.TempDir(), PageFile)
	check(t, os.WriteFile(path, text.Bytes(), 0o666))
	return path
}

// layoutFaults lists what a reader could not see: a series with no mark, or anything that sticks out of its place.
const layoutFaults = `[
	...all("svg g").filter(g => !g.querySelector(".dots[d^=M], .crosses[d^=M]")),
	...all("svg path[d^=M], svg text").filter(e => {
		const box = e.getBoundingClientRect(), card = e.closest("figure").getBoundingClientRect();
		return box.left < card.left || box.right > card.right || box.top < card.top || box.bottom > card.bottom;
	}),
	...all("html").filter(e => e.scrollWidth > innerWidth),
].map(e => e.outerHTML.slice(0, 200))`

func TestPages(t *testing.T) {
	b := startBrowser(t)
	for _, c := range pageCases() {
		path := writePage(t, c.runs...)
		for scheme, width := range map[string]int{"light": 1280, "dark": 390} {
			b.open(path, width, scheme)
			for selector, want := range c.want {
				if got := b.text(selector); got != want {
					t.Errorf("%s: %s is %q, want %q", c.name, selector, got, want)
				}
			}
			if faults := eval[[]string](b, layoutFaults); len(faults) > 0 {
				t.Errorf("%s, %d wide: empty or out of place: %q", c.name, width, faults)
			}
			if requests := b.seen("Network.requestWillBeSent"); len(requests) != 1 {
				t.Errorf("%s: want one request, for the page itself, got %q", c.name, requests)
			}
			if errs := b.seen("Runtime.exceptionThrown", "Log.entryAdded"); len(errs) > 0 {
				t.Errorf("%s: the console has %q", c.name, errs)
			}
			if *screenshots != "" {
				check(t, os.WriteFile(filepath.Join(*screenshots, c.name+"-"+scheme+".png"), b.screenshot(), 0o666))
			}
		}
	}
}

func TestPointingAtAnEpoch(t *testing.T) {
	run := sample("exp", 5)
	run.Epochs[2] = Epoch{
		Epoch: 3, LearnRate: 0.004, TrainLoss: 1.25, CVLoss: 1.5, CVAccuracy: new(0.5), FramesPerSecond: 1234,
	}
	b := startBrowser(t)
	b.open(writePage(t, run), 1280, "light")
	final := b.text(".legend b")
	const middle = `all("%s").map(e => e.getBoundingClientRect()).map(box => [box.x + box.width/2, box.y + ` +
		`box.height/2])[0]`
	cross := eval[[2]float64](b, fmt.Sprintf(middle, ".crosses"))
	b.call("Input.dispatchMouseEvent", object{"type": "mouseMoved", "x": cross[0] + 20, "y": cross[1]}, nil)
	if got, want := b.text("figure:first-child output, .legend b"),
		"epoch 3|1.5000|1.2500|50.00%|0.004|1,234"; got != want {
		t.Errorf("the legends have %q, want %q", got, want)
	}
	if cursor := eval[[2]float64](b, fmt.Sprintf(middle, ".cursor")); cursor[0] < cross[0]-1 || cursor[0] > cross[0]+1 {
		t.Errorf("the cursor is at %v, and the epoch at %v", cursor[0], cross[0])
	}
	b.call("Input.dispatchMouseEvent", object{"type": "mouseMoved", "x": 1, "y": 1}, nil)
	if got := b.text(".legend b"); got != final {
		t.Errorf("afterwards the legends have %q, want %q", got, final)
	}
}

func TestLineAvoidsRejectedEpochs(t *testing.T) {
	epochs := []Epoch{
		{Epoch: 1, CVLoss: 2, Accepted: true}, {Epoch: 2, CVLoss: 1.5}, {Epoch: 3, CVLoss: 1, Accepted: true},
	}
	c, _ := topic{measures: []measure{cvLoss}, ofModel: true}.draw([]Run{{Epochs: epochs}})
	if s := c.Series[0]; s.Line != "M58.0 12.0L546.0 240.0" || !strings.HasPrefix(s.Crosses, "M302.0 126.0m") ||
		s.Final != "1.0000" {
		t.Errorf("got %+v", s)
	}
}

func TestAnyValuesStayInThePlot(t *testing.T) {
	points := regexp.MustCompile(`[ML](\S+) ([^MLhm]+)`)
	rapid.Check(t, func(t *rapid.T) {
		var run Run
		for _, v := range rapid.SliceOfN(rapid.Float64(), 1, 4).Draw(t, "losses") {
			run.Epochs = append(run.Epochs, Epoch{Epoch: len(run.Epochs) + 1, CVLoss: v})
		}
		c, ok := topic{measures: []measure{cvLoss}, fromZero: rapid.Bool().Draw(t, "from zero")}.draw([]Run{run})
		if !ok {
			return
		}
		if n := len(slices.CompactFunc(slices.Clone(c.YTicks),
			func(a, b tick) bool { return a.Label == b.Label })); n < 2 || n > 8 || n != len(c.YTicks) {
			t.Errorf("the ticks are %v", c.YTicks)
		}
		for _, point := range points.FindAllStringSubmatch(c.Series[0].Line, -1) {
			if y, err := strconv.ParseFloat(point[2], 64); err != nil || !(y >= plotTop && y <= plotBottom) {
				t.Errorf("a point is at %s", point[0])
			}
		}
	})
}
