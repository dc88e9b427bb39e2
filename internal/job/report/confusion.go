package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// Confusion counts what the examples of each class were taken for. It holds only the counts that are not 0, so it grows
// with the examples, and not with the square of the classes.
type Confusion struct {
	Epoch   int      `json:"epoch"` // whose model was scored, in a run
	Classes []string `json:"classes"`
	Cells   []Cell   `json:"cells"`
}

// Cell is how many examples of one class were taken for another, or the same. Both are places among the classes.
type Cell struct {
	Actual    int `json:"actual"`
	Predicted int `json:"predicted"`
	Count     int `json:"count"`
}

// NewConfusion counts examples by their labels and predictions. It leaves out the classes that are in neither.
func NewConfusion(classes []string, actual, predicted []int) *Confusion {
	c, place := &Confusion{}, map[int]int{}
	for _, class := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(actual, predicted)))) {
		place[class] = len(c.Classes)
		c.Classes = append(c.Classes, classes[class])
	}
	counts := map[int]int{}
	for i := range actual {
		counts[place[actual[i]]*len(place)+place[predicted[i]]]++
	}
	for _, key := range slices.Sorted(maps.Keys(counts)) {
		c.Cells = append(c.Cells, Cell{key / len(place), key % len(place), counts[key]})
	}
	return c
}

func (c *Confusion) check() error {
	if c == nil {
		return nil
	}
	for i, cell := range c.Cells {
		known := min(cell.Actual, cell.Predicted) >= 0 && max(cell.Actual, cell.Predicted) < len(c.Classes)
		if !known || cell.Count < 1 {
			return fmt.Errorf("cell %d of the confusion matrix is not a count for two of its %d classes",
				i, len(c.Classes))
		}
	}
	return nil
}

// Share is a fraction from 0 to 1. A nil one is of no examples.
type Share float64

// Percent returns the share for people to read.
func (s *Share) Percent() string {
	if s == nil {
		return "-"
	}
	return fmt.Sprintf("%.2f%%", 100**s)
}

// ClassFigures say how well one class is told from the others.
type ClassFigures struct {
	Class     string `json:"class"`
	Count     int    `json:"count"`
	Precision *Share `json:"precision"` // of the examples taken for it, those that are of it
	Recall    *Share `json:"recall"`    // of its examples, those taken for it
}

// Figures returns those of each class.
func (c *Confusion) Figures() []ClassFigures {
	figures := make([]ClassFigures, len(c.Classes))
	right, taken := make([]int, len(figures)), make([]int, len(figures))
	for _, cell := range c.Cells {
		figures[cell.Actual].Count += cell.Count
		taken[cell.Predicted] += cell.Count
		if cell.Actual == cell.Predicted {
			right[cell.Actual] += cell.Count
		}
	}
	share := func(part, whole int) *Share {
		if whole == 0 {
			return nil
		}
		return new(Share(part) / Share(whole))
	}
	for i, class := range c.Classes {
		f := &figures[i]
		f.Class, f.Precision, f.Recall = class, share(right[i], taken[i]), share(right[i], f.Count)
	}
	return figures
}

// The most classes that are shown as a matrix, and the most mistakes that are listed in its place.
const maxMatrix, maxMistakes = 20, 50

// Matrix returns a row of counts for each actual class, or nil if there are too many classes to read it.
func (c *Confusion) Matrix() [][]int {
	n := len(c.Classes)
	if n > maxMatrix || n == 0 {
		return nil
	}
	counts := make([]int, n*n)
	for _, cell := range c.Cells {
		counts[cell.Actual*n+cell.Predicted] += cell.Count
	}
	return slices.Collect(slices.Chunk(counts, n))
}

// Mistakes returns the commonest ones, in that order.
func (c *Confusion) Mistakes() []Cell {
	wrong := slices.DeleteFunc(slices.Clone(c.Cells), func(cell Cell) bool { return cell.Actual == cell.Predicted })
	slices.SortStableFunc(wrong, func(a, b Cell) int { return cmp.Compare(b.Count, a.Count) })
	return wrong[:min(len(wrong), maxMistakes)]
}
