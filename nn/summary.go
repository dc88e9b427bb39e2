package nn

import (
	"fmt"
	"strings"

	"github.com/kiln/kiln"
)

// summary gives a layer's kind, and the name, type and shape of each variable.
func summary(kind string, layer any) string {
	var parts []string
	for name, v := range kiln.Vars(layer).All() {
		parts = append(parts, name+" "+v.String())
	}
	return kind + "(" + strings.Join(parts, ", ") + ")"
}

// String gives each layer on a line of its own.
func (s Sequential) String() string {
	var text strings.Builder
	text.WriteString("Sequential(\n")
	for i, layer := range s {
		fmt.Fprintf(&text, "  %d: %s\n", i, strings.ReplaceAll(describe(layer), "\n", "\n  "))
	}
	return text.String() + ")"
}

// describe also serves for layers that have no String method, such as users' own.
func describe(layer Layer) string {
	kind := strings.TrimPrefix(strings.TrimPrefix(fmt.Sprintf("%T", layer), "*"), "nn.")
	switch l := layer.(type) {
	case fmt.Stringer:
		return l.String()
	case Dropout, LeakyReLU, ELU, Softmax, LogSoftmax, Hardtanh, Softplus:
		return fmt.Sprintf("%s(%v)", kind, l)
	}
	return summary(kind, layer)
}

var activationNames = []string{"Identity", "ReLU", "ReLU6", "Sigmoid", "Tanh", "GELU", "GELUTanh", "SiLU"}

// String returns the constant's name.
func (a Activation) String() string {
	if int(a) < len(activationNames) {
		return activationNames[a]
	}
	return fmt.Sprintf("Activation(%d)", uint8(a))
}

// String returns "Func".
func (Func) String() string { return "Func" }

// String returns "MaxPool".
func (maxPool) String() string { return "MaxPool" }

// String lists the variables.
func (a *Adapter) String() string { return summary("Adapter", a) }

// String lists the variables.
func (l *BatchNorm) String() string { return summary("BatchNorm", l) }

// String lists the variables.
func (c *Cache) String() string { return summary("Cache", c) }

// String lists the variables.
func (c *Conv) String() string { return summary("Conv", c) }

// String lists the variables.
func (e *Embedding) String() string { return summary("Embedding", e) }

// String lists the variables.
func (l *GroupNorm) String() string { return summary("GroupNorm", l) }

// String lists the variables.
func (l *LayerNorm) String() string { return summary("LayerNorm", l) }

// String lists the variables.
func (l *Linear) String() string { return summary("Linear", l) }

// String lists the variables.
func (m *MultiheadAttention) String() string { return summary("MultiheadAttention", m) }

// String lists the variables.
func (p *PReLU) String() string { return summary("PReLU", p) }

// String lists the variables.
func (r *Recurrent) String() string { return summary("Recurrent", r) }

// String lists the variables.
func (l *RMSNorm) String() string { return summary("RMSNorm", l) }

// String lists the variables.
func (b *TransformerBlock) String() string { return summary("TransformerBlock", b) }
