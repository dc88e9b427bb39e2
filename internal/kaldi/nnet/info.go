package nnet

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// Info returns the text that nnet-info prints, for a network that passes [Network.Check].
func (n *Network) Info() string {
	var b strings.Builder
	fmt.Fprintf(&b, "num-components %d\n", len(n.Components))
	if len(n.Components) == 0 {
		return b.String()
	}
	fmt.Fprintf(&b, "input-dim %d\noutput-dim %d\n", n.InputDim(), n.OutputDim())
	fmt.Fprintf(&b, "number-of-parameters %s millions\n", number(float64(float32(n.NumParams()))/1e6))
	for i, c := range n.Components {
		fmt.Fprintf(&b, "component %d : %s, input-dim %d, output-dim %d, ", i+1, c.Type.marker(), c.In, c.Out)
		if k := kindOf(c.Type.marker()); k != nil {
			b.WriteString(os.Expand(k.info, func(name string) string { return k.describe(c, name) }))
		}
		b.WriteByte('\n')
	}
	return b.String()
}

func number[F kio.Real](x F) string { return string(kio.AppendFloat(nil, float64(x), 6)) }

// describe returns what ${name} stands for in the kind's info.
func (k *kind) describe(c *Component, name string) string {
	if p := c.Param(name); p != nil && len(p.Data) > 0 {
		return moments(p.Data)
	}
	if !k.hasSetting(name) {
		return extra(c, name)
	}
	switch v := c.setting(name).(type) {
	case *float32:
		return number(*v)
	case *int:
		return fmt.Sprint(*v)
	case *bool:
		if *v {
			return "1"
		}
	}
	return "0"
}

func extra(c *Component, name string) string {
	var b strings.Builder
	switch {
	case name == "offsets", name == "blocks":
		for _, n := range slices.Concat(c.Offsets, c.BlockDims) {
			fmt.Fprintf(&b, "%d ", n)
		}
	case name == "columns" && len(c.Columns) > 0:
		fmt.Fprintf(&b, "min %d, max %d", slices.Min(c.Columns), slices.Max(c.Columns))
	case name == "pools" && len(c.Offsets) == len(c.Params):
		for i, p := range c.Params {
			fmt.Fprintf(&b, "(%d, [ ", c.Offsets[i])
			for _, x := range p.Data {
				b.WriteString(number(x) + " ")
			}
			b.WriteString("]\n), ")
		}
	case name == "branches":
		for i, n := range c.Nested {
			fmt.Fprintf(&b, "\nnested_network #%d {\n%s}", i+1, n.Info())
		}
	case name == "bases" && len(c.Nested) > 0:
		for i, n := range c.Nested[1:] {
			fmt.Fprintf(&b, "basis_network #%d {\n%s}\n", i+1, n.Info())
		}
	case name == "first" && len(c.Nested) > 0:
		return c.Nested[0].Info()
	}
	return b.String()
}

// moments summarises weights. Constant ones have no skewness or kurtosis, which Kaldi prints as -nan.
func moments(values []float32) string {
	var mean, m2, m3, m4 float64
	for _, x := range values {
		mean += float64(x)
	}
	n := float64(len(values))
	mean /= n
	for _, x := range values {
		d := float64(x) - mean
		m2, m3, m4 = m2+d*d, m3+d*d*d, m4+d*d*d*d
	}
	variance, skewness, kurtosis := m2/n, "-nan", "-nan"
	if variance > 0 {
		skewness, kurtosis = number(m3/n/math.Pow(variance, 1.5)), number(m4/n/(variance*variance)-3)
	}
	return fmt.Sprintf(" ( min %s, max %s, mean %s, stddev %s, skewness %s, kurtosis %s ) ",
		number(slices.Min(values)), number(slices.Max(values)), number(mean), number(math.Sqrt(variance)),
		skewness, kurtosis)
}
