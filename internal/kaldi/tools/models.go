package tools

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/nnet"
)

const binaryModelHelp = "Write the model in binary"

func (s *session) writeModel(n *nnet.Network, binary bool) error {
	name := s.args[len(s.args)-1]
	err := n.WriteFile(s.ctx, name, binary, s.env)
	if err == nil {
		s.logf("Written model to %s", name)
	}
	return err
}

func nnetInitialize(f *flags) func(*session) error {
	var (
		binary bool
		seed   int
	)
	f.bool(&binary, "binary", true, binaryModelHelp)
	f.int(&seed, "seed", 777, "Decides the random weights")
	return func(s *session) error {
		n, prototype, err := nnet.Load(s.ctx, s.args[0], seed, s.env)
		if err != nil {
			return err
		}
		if !prototype {
			return fmt.Errorf("%s is a model already, not a prototype; nnet-copy copies it", s.args[0])
		}
		return s.writeModel(n, binary)
	}
}

func nnetCopy(f *flags) func(*session) error {
	var (
		binary      bool
		first, last int
		dropout     float64
		nested      string
	)
	f.bool(&binary, "binary", true, binaryModelHelp)
	for _, unit := range []string{"components", "layers"} {
		f.atLeast(&first, "remove-first-"+unit, 0, 0, "Remove this many components from the start")
		f.atLeast(&last, "remove-last-"+unit, 0, 0, "Remove this many components from the end")
	}
	f.float(&dropout, "dropout-rate", -1, "Give each <Dropout> this rate; -1 keeps its own")
	f.string(&nested, "from-parallel-component", "",
		"Take network N of the first <ParallelComponent>, or with C:N of component C")
	return func(s *session) error {
		n, err := nnet.ReadFile(s.ctx, s.args[0], s.env)
		if err == nil && nested != "" {
			n, err = nestedNetwork(n, nested)
		}
		if err != nil {
			return err
		}
		if first > len(n.Components)-last {
			return fmt.Errorf("cannot remove %d and %d components: %s has %d",
				first, last, s.args[0], len(n.Components))
		}
		n.Components = n.Components[first : len(n.Components)-last]
		for i, c := range n.Components {
			if c.Type == nnet.Dropout && dropout != -1 {
				s.logf("Setting dropout-rate in component %d from %v to %v", i, c.DropoutRate, dropout)
				c.DropoutRate = float32(dropout)
			}
		}
		return s.writeModel(n, binary)
	}
}

// nestedNetwork returns the network that "N" or "C:N" names. Both count from 1.
func nestedNetwork(n *nnet.Network, path string) (*nnet.Network, error) {
	at, which, placed := strings.Cut(path, ":")
	component, _ := strconv.Atoi(at)
	if !placed {
		which, component = at, 1+slices.IndexFunc(n.Components, func(c *nnet.Component) bool {
			return c.Type == nnet.Parallel
		})
	}
	if component < 1 || component > len(n.Components) || n.Components[component-1].Type != nnet.Parallel {
		return nil, fmt.Errorf("--from-parallel-component=%s names no <ParallelComponent>", path)
	}
	nested := n.Components[component-1].Nested
	if i, _ := strconv.Atoi(which); i >= 1 && i <= len(nested) {
		return nested[i-1], nil
	}
	return nil, fmt.Errorf("--from-parallel-component=%s: component %d has the networks 1 to %d",
		path, component, len(nested))
}

func nnetConcat(f *flags) func(*session) error {
	var binary bool
	f.bool(&binary, "binary", true, binaryModelHelp)
	return func(s *session) error {
		joined := &nnet.Network{}
		for _, name := range s.args[:len(s.args)-1] {
			n, err := nnet.ReadFile(s.ctx, name, s.env)
			if err != nil {
				return err
			}
			if out, in := joined.OutputDim(), n.InputDim(); out != in && out != 0 && in != 0 {
				return fmt.Errorf("%s takes %d values a frame, but the models before it give %d", name, in, out)
			}
			joined.Components = append(joined.Components, n.Components...)
		}
		return s.writeModel(joined, binary)
	}
}

func nnetInfo(*flags) func(*session) error {
	return func(s *session) error {
		n, err := nnet.ReadFile(s.ctx, s.args[0], s.env)
		if err != nil {
			return err
		}
		return kio.WriteTo(s.ctx, "-", s.env, func(w io.Writer) error {
			_, err := io.WriteString(w, n.Info())
			return err
		})
	}
}
