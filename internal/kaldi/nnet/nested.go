package nnet

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// maxDepth bounds networks inside networks, and so stops a prototype that names itself.
const maxDepth = 16

var errTooDeep = fmt.Errorf("networks are nested more than %d deep", maxDepth)

// firstNested is the network Nested[0].
var firstNested = custom(readNested, func(w *kio.Writer, c *Component) { c.Nested[0].encode(w) })

func readNested(d *decoder, c *Component) error {
	if d.depth == maxDepth {
		return errTooDeep
	}
	if err := d.budget.spend(componentCost); err != nil {
		return err
	}
	n, err := (&decoder{Reader: d.Reader, depth: d.depth + 1, inner: true, budget: d.budget}).network()
	if err != nil {
		return fmt.Errorf("nested network %d: %w", len(c.Nested)+1, err)
	}
	c.Nested = append(c.Nested, n)
	return nil
}

// numberedNested is the networks from Nested[from] on: their count, then each behind its number.
func numberedNested(countToken, itemToken string, from int) []field {
	number := func(d *decoder, token string) (int32, error) {
		if err := d.Expect(token); err != nil {
			return 0, err
		}
		return d.Int()
	}
	return custom(func(d *decoder, c *Component) error {
		count, err := number(d, countToken)
		for ; err == nil && count > 0; count-- {
			_, err = number(d, itemToken)
			if err == nil {
				err = readNested(d, c)
			}
		}
		return err
	}, func(w *kio.Writer, c *Component) {
		w.Token(countToken)
		w.Int(int32(len(c.Nested) - from))
		w.Text("\n")
		for i, n := range c.Nested[from:] {
			w.Token(itemToken)
			w.Int(int32(i + 1))
			w.Text("\n")
			n.encode(w)
		}
	})
}

func buildParallel(l *line, c *Component) {
	for _, option := range []string{"NestedNnet", "NestedNnetFilename", "NestedNnetProto"} {
		l.nest(c, l.words(option)...)
	}
}

func buildSentenceAveraging(l *line, c *Component) {
	l.scalar("LearnRateFactor", &c.LearnRateFactor)
	l.nest(c, l.value("NestedNnetFilename"), l.value("NestedNnetProto"))
}

func buildMultiBasis(l *line, c *Component) {
	l.nest(c, l.value("SelectorProto"), l.value("SelectorFilename"))
	proto, model, models := l.value("BasisProto"), l.value("BasisFilename"), l.words("BasisFilenameVector")
	if len(c.Nested) != 1 {
		l.fail(errors.New("it needs one of <SelectorProto> and <SelectorFilename>"))
		return
	}
	if proto == "" && model == "" && len(models) > 0 {
		l.nest(c, models...)
		return
	}
	for i := 0; i < c.Nested[0].OutputDim() && l.err == nil; i++ {
		switch {
		case proto != "":
			l.nest(c, proto)
		case model != "":
			l.nest(c, model)
		case l.spend(int64(c.Out)*int64(c.Out) + componentCost):
			c.Nested = append(c.Nested, identity(c.Out))
		}
	}
}

func identity(width int) *Network {
	c := kindOf(AffineTransform.marker()).defaults
	c.In, c.Out = width, width
	c.Params = []Param{
		{"linearity", []int{width, width}, make([]float32, width*width)},
		{"bias", []int{width}, make([]float32, width)},
	}
	for i := range width {
		c.Params[0].Data[i*width+i] = 1
	}
	return &Network{[]*Component{&c}}
}

func checkParallel(c *Component) error {
	var in, out int
	for _, n := range c.Nested {
		in, out = in+n.InputDim(), out+n.OutputDim()
	}
	if in != c.In || out != c.Out {
		return fmt.Errorf("it maps %d to %d values, but its %d nested networks together map %d to %d",
			c.In, c.Out, len(c.Nested), in, out)
	}
	return nil
}

func checkSentenceAveraging(c *Component) error {
	if len(c.Nested) != 1 {
		return fmt.Errorf("it needs one nested network (<NestedNnetProto> or <NestedNnetFilename>), and has %d",
			len(c.Nested))
	}
	if n := c.Nested[0]; n.InputDim() != c.In || n.OutputDim() != c.Out-c.In {
		return fmt.Errorf("its nested network maps %d to %d values, but its sizes call for %d to %d",
			n.InputDim(), n.OutputDim(), c.In, c.Out-c.In)
	}
	return nil
}

func checkMultiBasis(c *Component) error {
	if len(c.Nested) == 0 {
		return errors.New("it has no selector")
	}
	selector, bases := c.Nested[0], c.Nested[1:]
	if selector.OutputDim() != len(bases) {
		return fmt.Errorf("its selector has %d outputs, but there are %d bases", selector.OutputDim(), len(bases))
	}
	for i, n := range bases {
		if in := c.In - selector.InputDim(); n.InputDim() != in || n.OutputDim() != c.Out {
			return fmt.Errorf("basis %d maps %d to %d values, but its sizes call for %d to %d",
				i+1, n.InputDim(), n.OutputDim(), in, c.Out)
		}
	}
	return nil
}
