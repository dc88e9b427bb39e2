package report

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func savedWith(t *testing.T, dir string, epochs []Epoch, c *Confusion) (page string) {
	t.Helper()
	if err := SaveMetrics(dir, epochs); err != nil {
		t.Fatal(err)
	}
	if err := Save(dir, Run{Unit: "images", Epochs: epochs, Confusion: c}); err != nil {
		t.Fatal(err)
	}
	run, err := Read(dir)
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	if err := WritePage(&text, run); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestThePageShowsTheClassesOfTheKeptEpoch(t *testing.T) {
	c := NewConfusion([]string{"cat", "unused", "<b>dog", "fox"}, []int{0, 0, 0, 2, 2}, []int{0, 0, 3, 0, 0})
	c.Epoch = 1
	dir, epochs := t.TempDir(), []Epoch{{Epoch: 1, Kept: 1}, {Epoch: 2, Kept: 1}, {Epoch: 3, Kept: 3}}
	savedWith(t, dir, epochs[:1], c)
	page := savedWith(t, dir, epochs[:2], nil) // as a continued run does
	for _, want := range []string{
		">cat<td>3<td>50.00%<td>66.67%\n", ">&lt;b&gt;dog<td>2<td>-<td>0.00%\n", ">fox<td>0<td>0.00%<td>-\n",
		`>&lt;b&gt;dog<td class="differs">2<td>0<td>0` + "\n",
	} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	if strings.Contains(page, "unused") || strings.Contains(savedWith(t, dir, epochs, nil), "fox") {
		t.Error("the page shows a class with no images, or another epoch's")
	}
}

func TestThousandsOfClassesMakeASmallReport(t *testing.T) {
	const n = 5000
	var classes []string
	var actual, predicted []int
	for i := range n {
		classes, actual, predicted = append(classes, fmt.Sprint("c", i)), append(actual, i), append(predicted, (i+1)%n)
	}
	c := NewConfusion(classes, append(actual, 70), append(predicted, 71))
	page := savedWith(t, t.TempDir(), []Epoch{{Epoch: 1}}, c)
	if len(page) > 100*n || !strings.Contains(page, `>c70<td class="text">c71<td>2`) {
		t.Errorf("the page has %d bytes, or lacks the commonest mistake", len(page))
	}
}

func TestACellOfNoClassIsRefused(t *testing.T) {
	dir := t.TempDir()
	savedWith(t, dir, []Epoch{{Epoch: 1}}, nil)
	text := `{"version":1,"confusion":{"classes":["a"],"cells":[{"predicted":1,"count":1}]}}`
	if err := os.WriteFile(filepath.Join(dir, DescriptionFile), []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(dir); err == nil || !strings.Contains(err.Error(), "report.json: cell 0") {
		t.Errorf("got %v", err)
	}
}
