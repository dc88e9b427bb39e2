package nnet

import (
	"fmt"
	"math"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// start reads the options that say how a parameter starts, and returns what gives it those values.
type start func(*line) fill

type fill func(*Param)

func each(value func() float32) fill {
	return func(p *Param) {
		for i := range p.Data {
			p.Data[i] = value()
		}
	}
}

func constant(option string, otherwise float32) start {
	return func(l *line) fill {
		x := l.float(option, otherwise)
		return each(func() float32 { return x })
	}
}

func gaussian(l *line) fill {
	stddev := l.float("ParamStddev", 0.1)
	return each(func() float32 { return float32(l.random.gaussian()*stddev) + 0 }) // Adding 0 turns -0 into 0.
}

func uniform(meanOption string, mean float32, widthOption string, width float32) start {
	return func(l *line) fill { return around(l.random, l.float(meanOption, mean), l.float(widthOption, width)) }
}

// symmetric is uniform between minus and plus the option's value.
func symmetric(option string, otherwise float32) start {
	return func(l *line) fill { return around(l.random, 0, 2*l.float(option, otherwise)) }
}

func around(r *random, mean, width float32) fill {
	low := float32(float64(mean) - float64(width)/2)
	return each(func() float32 { return float32(r.uniform()*width) + low })
}

// withOpenForgetGate adds 1 to the third of an LSTM's four blocks of biases.
func withOpenForgetGate(base start) start {
	return func(l *line) fill {
		fill := base(l)
		return func(p *Param) {
			fill(p)
			for i := len(p.Data) / 2; i < 3*len(p.Data)/4; i++ {
				p.Data[i]++
			}
		}
	}
}

func gaussianOrFile(l *line) fill {
	random, name := gaussian(l), l.value("ReadMatrix")
	if name == "" || !l.mayOpen(name) {
		return random
	}
	return func(p *Param) {
		m, err := kio.ReadFile(l.ctx, name, kio.Matrices, l.env)
		l.fail(err)
		if m.Rows != p.Shape[0] || m.Cols != p.Shape[1] {
			l.fail(fmt.Errorf("%s is %d x %d, but the component's sizes call for %d x %d",
				name, m.Rows, m.Cols, p.Shape[0], p.Shape[1]))
		}
		copy(p.Data, m.Data)
	}
}

// visibleBias is uniform, or the logits of the data's means, which a normalising transform holds negated.
func visibleBias(l *line) fill {
	random, name := uniform("VisibleBiasMean", 0, "VisibleBiasRange", 0)(l), l.value("VisibleBiasCmvnFilename")
	if name == "" {
		return random
	}
	return func(p *Param) {
		n := l.network(name)
		if n == nil || n.InputDim() != len(p.Data) || n.Components[0].Type != AddShift {
			l.fail(fmt.Errorf("%s must start with an <AddShift> of %d values", name, len(p.Data)))
			return
		}
		for i, shift := range n.Components[0].Params[0].Data {
			mean := float64(min(max(-shift, 0.0001), 0.9999))
			p.Data[i] = float32(math.Log(mean / (1 - mean)))
		}
	}
}
