package nnet

import "fmt"

const (
	// maxValues bounds a network, with all that is nested in it: 4 GiB of weights.
	maxValues = 1 << 30
	// componentCost is what a component or a nested network counts for beyond its weights.
	componentCost = 256
)

// budget is how many more values a network may have. A few bytes of prototype can ask for any amount of memory,
// either by their sizes or by nesting one model many times.
type budget int64

func (b *budget) spend(n int64) error {
	*b -= budget(n)
	if *b < 0 {
		return fmt.Errorf("the network would have more than %d weights; check its sizes", maxValues)
	}
	return nil
}

// cost is what a component that has been read counts for, without its nested networks.
func cost(c *Component) int64 {
	n := componentCost + 2*len(c.Stats) + len(c.Offsets) + len(c.Columns) + len(c.BlockDims)
	for _, p := range c.Params {
		n += len(p.Data)
	}
	return int64(n)
}
