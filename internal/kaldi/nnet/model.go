package nnet

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

const (
	beginNetwork = "<Nnet>"
	endNetwork   = "</Nnet>"
	endComponent = "<!EndOfComponent>"
)

// decoder reads the stored form of a network.
type decoder struct {
	*kio.Reader
	depth  int
	inner  bool // the network is a part of its file, not the whole
	budget *budget
}

// network reads components up to </Nnet>. The oldest models lack <Nnet> too, and end with the file.
func (d *decoder) network() (*Network, error) {
	n := &Network{}
	for opened := false; ; {
		if _, err := d.Peek(); errors.Is(err, io.EOF) && !opened && !d.inner {
			if len(n.Components) == 0 {
				return nil, errors.New("the file is empty")
			}
			return n, nil
		}
		marker, err := d.Token()
		if err == nil && !opened && marker == beginNetwork {
			opened = true
			continue
		}
		if err == nil && marker == endNetwork {
			return n, nil
		}
		k := kindOf(marker)
		if err == nil && k == nil {
			err = d.notComponent(marker, opened || len(n.Components) > 0)
		}
		if count := len(n.Components); err != nil && count > 0 {
			return nil, fmt.Errorf("after component %d %s: %w", count, n.Components[count-1].Type.marker(), err)
		}
		if err != nil {
			return nil, err
		}
		c := k.defaults
		err = d.component(k, &c)
		if err == nil {
			err = n.checkNext(&c)
		}
		if err != nil && opened && d.endsEarly(err) {
			err = kio.ErrCutOff
		}
		if err == nil {
			err = d.budget.spend(cost(&c))
		}
		if err != nil {
			return nil, inComponent(len(n.Components), c.Type, err)
		}
		n.Components = append(n.Components, &c)
	}
}

// endsEarly reports whether err, which blames the contents, arose in the last word of a file that lacks its end.
func (d *decoder) endsEarly(err error) bool {
	const window = 64
	rest := d.Window(window)
	return !errors.Is(err, io.ErrUnexpectedEOF) && len(rest) < window && d.Err() == nil &&
		!bytes.Contains(rest, []byte(endNetwork))
}

func (d *decoder) notComponent(marker string, inModel bool) error {
	if _, err := d.Peek(); err != nil && marker[0] == '<' && !strings.HasSuffix(marker, ">") {
		return kio.ErrCutOff
	}
	if err := otherFormat(marker); err != nil {
		return err
	}
	if !inModel && marker[0] != '<' {
		return fmt.Errorf("this is neither an nnet1 model nor a prototype: it starts with %.20q", marker)
	}
	return unknownType(marker)
}

func unknownType(marker string) error {
	return fmt.Errorf("nnet1 has no type of component %.60q", marker)
}

// otherFormat recognises Kaldi's other models by their first word.
func otherFormat(word string) error {
	const cure = "; only nnet1 models (final.nnet, from steps/nnet) and their prototypes can be read, so keep this " +
		"one for "
	switch word {
	case "<Nnet3>":
		return errors.New("this is an nnet3 model" + cure +
			"Kaldi's nnet3 tools, or train a new network from its alignments")
	case "<NumComponents>":
		return errors.New("this is an nnet2 model" + cure +
			"Kaldi's nnet2 tools, or train a new network from its alignments")
	case "<TransitionModel>":
		return errors.New("this is an .mdl file, a transition model with an nnet2, nnet3 or GMM model or alone" + cure +
			"decoding and ali-to-pdf")
	case "component", "input-node", "input":
		return errors.New("this is an nnet3 configuration" + cure + "Kaldi's nnet3 tools")
	}
	return nil
}

func (d *decoder) component(k *kind, c *Component) error {
	for _, size := range []*int{&c.Out, &c.In} {
		if err := readScalar(d.Reader, size); err != nil {
			return err
		}
	}
	for _, f := range k.layout {
		if err := f.read(d, c); err != nil {
			return err
		}
	}
	if d.peekMarker() == endComponent {
		return d.Expect(endComponent)
	}
	return nil
}

// peekMarker returns the next token if it starts with "<". Any error is left for the next read to find.
func (d *decoder) peekMarker() string {
	if c, _ := d.Peek(); c != '<' {
		return ""
	}
	marker, _ := d.PeekToken()
	return marker
}

// formerNames maps the names of settings in older models to today's.
var formerNames = map[string]string{"ClipGradient": "GradClip", "DropoutRetention": "DropoutRate"}

// settings reads as many of c's settings as come next.
func (d *decoder) settings(c *Component) error {
	for k := kindOf(c.Type.marker()); ; {
		marker := d.peekMarker()
		name := strings.Trim(marker, "<>")
		if today, renamed := formerNames[name]; renamed {
			name = today
		}
		if !k.hasSetting(name) {
			return nil
		}
		err := d.Expect(marker)
		if err == nil {
			err = readScalar(d.Reader, c.setting(name))
		}
		if err != nil && name == "OnlySumming" {
			_, err = d.Float() // Some versions stored a number here, which Kaldi ignores.
		}
		if err != nil {
			return fmt.Errorf("%s: %w", marker, err)
		}
		if marker == "<DropoutRetention>" {
			c.DropoutRate = 1 - c.DropoutRate
		}
	}
}

// encode writes a network that has been checked.
func (n *Network) encode(w *kio.Writer) {
	w.Token(beginNetwork)
	w.Text("\n")
	for _, c := range n.Components {
		w.Token(c.Type.marker())
		w.Int(int32(c.Out))
		w.Int(int32(c.In))
		w.Text("\n")
		for _, f := range kindOf(c.Type.marker()).layout {
			f.write(w, c)
		}
		w.Token(endComponent)
		w.Text("\n")
	}
	w.Token(endNetwork)
	w.Text("\n")
}
