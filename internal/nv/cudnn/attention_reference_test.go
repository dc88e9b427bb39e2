package cudnn_test

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/nv/cudnn"
)

// A view is a tensor of shape [batch, heads, rows, columns] in an array.
type view struct {
	*array
	cudnn.Strides
	start                       int
	batch, heads, rows, columns int
}

func (v view) address() uintptr { return v.addr + uintptr(v.start*sizes[v.typ]) }

func (v view) row(b, h, i int) []float64 {
	return v.values[v.start+b*int(v.Batch)+h*int(v.Head)+i*int(v.Row):][:v.columns]
}

func (v view) eachRow(visit func(i int, row []float64)) {
	for n := range v.batch * v.heads * v.rows {
		visit(n%v.rows, v.row(n/v.rows/v.heads, n/v.rows%v.heads, n%v.rows))
	}
}

// dense returns the elements in row-major order.
func (v view) dense() (values []float64) {
	v.eachRow(func(_ int, row []float64) { values = append(values, row...) })
	return values
}

// zeros returns a view like v of new values, which are not on the device.
func (v view) zeros() view {
	v.array = &array{values: make([]float64, len(v.values))}
	return v
}

// attentionData holds the tensors of both passes.
type attentionData struct {
	cudnn.Attention
	q, k, v, o, stats, bias, do, dq, dk, dv view

	seed, offset *array
	kept         []float64 // with dropout: not 0 for each weight that is kept
}

func dot(x, y []float64) (sum float64) {
	for i := range x {
		sum += x[i] * y[i]
	}
	return sum
}

func addScaled(dst []float64, factor float64, x []float64) {
	for i := range x {
		dst[i] += factor * x[i]
	}
}

// reference returns d with the results that plain loops give.
func (d attentionData) reference() attentionData {
	d.o, d.stats, d.dq, d.dk, d.dv = d.o.zeros(), d.stats.zeros(), d.dq.zeros(), d.dk.zeros(), d.dv.zeros()
	for n := range d.Batch * d.Heads * d.QueryLen {
		b, h, i := n/d.QueryLen/d.Heads, n/d.QueryLen%d.Heads, n%d.QueryLen
		g := h / (d.Heads / d.KVHeads)
		p, stat := d.softmax(b, h, g, i)
		d.stats.row(b, h, i)[0] = stat
		do, dp := d.do.row(b, h, i), make([]float64, len(p))
		for j := range p {
			keepScale := 1 / (1 - float64(d.Dropout))
			if d.kept != nil && d.kept[n*d.KeyLen+j] == 0 {
				keepScale = 0
			}
			addScaled(d.o.row(b, h, i), p[j]*keepScale, d.v.row(b, g, j))
			addScaled(d.dv.row(b, g, j), p[j]*keepScale, do)
			dp[j] = keepScale * dot(do, d.v.row(b, g, j))
		}
		mean := dot(p, dp)
		for j := range p {
			ds := p[j] * (dp[j] - mean) * float64(d.Scale)
			addScaled(d.dq.row(b, h, i), ds, d.k.row(b, g, j))
			addScaled(d.dk.row(b, g, j), ds, d.q.row(b, h, i))
		}
	}
	return d
}

// softmax returns the weights of the keys of head g that query i of head h sees, and their statistic.
func (d attentionData) softmax(b, h, g, i int) (p []float64, stat float64) {
	for j := 0; j < d.KeyLen && (j <= i || !d.Causal); j++ {
		p = append(p, float64(d.Scale)*dot(d.q.row(b, h, i), d.k.row(b, g, j)))
		if d.HasBias {
			p[j] += d.bias.row(b, h, i)[j]
		}
	}
	top, sum := slices.Max(p), 0.0
	for _, score := range p {
		sum += math.Exp(score - top)
	}
	stat = top + math.Log(sum)
	for j, score := range p {
		p[j] = math.Exp(score - stat)
	}
	return p, stat
}
