package nnet

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/kiln/kiln/internal/kaldi/kio"
)

// field is one item of a component's stored form.
type field struct {
	read  func(*decoder, *Component) error
	write func(*kio.Writer, *Component)

	// setting is the name of a scalar, both as a token and as a field of Component.
	setting string

	// param is the name of a parameter, which has a shape and a way to start.
	param string
	dims  []dim
	start start
	last  bool // its random numbers are drawn after the others'
}

func custom(read func(*decoder, *Component) error, write func(*kio.Writer, *Component)) []field {
	return []field{{read: read, write: write}}
}

// text is spacing in the text form.
func text(s string) []field {
	return custom(func(*decoder, *Component) error { return nil }, func(w *kio.Writer, _ *Component) { w.Text(s) })
}

func token(t string) []field {
	return custom(func(d *decoder, _ *Component) error { return d.Expect(t) },
		func(w *kio.Writer, _ *Component) { w.Token(t) })
}

// settings are scalars behind their tokens. A reader takes them in any order, and lets any be missing.
func settings(names ...string) (fields []field) {
	for _, name := range names {
		fields = append(fields,
			field{setting: name, read: (*decoder).settings, write: func(w *kio.Writer, c *Component) {
				w.Token("<" + name + ">")
				switch v := c.setting(name).(type) {
				case *float32:
					w.Float(*v)
				case *int:
					w.Int(int32(*v))
				case *bool:
					w.Bool(*v)
				}
			}})
	}
	return fields
}

// setting returns a pointer to the field of that name.
func (c *Component) setting(name string) any {
	return reflect.ValueOf(c).Elem().FieldByName(name).Addr().Interface()
}

func (k *kind) hasSetting(name string) bool {
	return name != "" && slices.ContainsFunc(k.layout, func(f field) bool { return f.setting == name })
}

// readScalar reads into a *float32, an *int or a *bool.
func readScalar(r *kio.Reader, into any) (err error) {
	switch v := into.(type) {
	case *float32:
		*v, err = r.Float()
	case *int:
		var n int32
		n, err = r.Int()
		*v = int(n)
	case *bool:
		*v, err = r.Bool()
	}
	return err
}

// param is a matrix, given two dims, or a vector.
func param(name string, start start, dims ...dim) []field {
	return []field{{
		param: name, dims: dims, start: start,
		read:  func(d *decoder, c *Component) error { return readParam(d, c, name, len(dims)) },
		write: func(w *kio.Writer, c *Component) { writeParam(w, c.Param(name)) },
	}}
}

func drawnLast(fields []field) []field {
	fields[0].last = true
	return fields
}

func (f field) shape(c *Component) []int {
	shape := make([]int, len(f.dims))
	for i, dim := range f.dims {
		shape[i] = dim(c)
	}
	return shape
}

func readParam(d *decoder, c *Component, name string, rank int) (err error) {
	p := Param{Name: name}
	if rank == 1 {
		err = kio.ReadVector(d.Reader, &p.Data)
		p.Shape = []int{len(p.Data)}
	} else {
		var m kio.Matrix
		err = kio.ReadMatrix(d.Reader, &m)
		p.Shape, p.Data = []int{m.Rows, m.Cols}, m.Data
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	c.Params = append(c.Params, p)
	return nil
}

func writeParam(w *kio.Writer, p *Param) {
	if len(p.Shape) == 1 {
		kio.WriteVector(w, p.Data)
	} else {
		kio.WriteMatrix(w, &kio.Matrix{Rows: p.Shape[0], Cols: p.Shape[1], Data: p.Data})
	}
}

// list is a list of integers, each of which is stored with base added.
func list(of func(*Component) *[]int32, base int32) []field {
	return custom(func(d *decoder, c *Component) error {
		stored, err := d.IntList()
		*of(c) = shifted(stored, -base)
		return err
	}, func(w *kio.Writer, c *Component) { w.IntList(shifted(*of(c), base)) })
}

func shifted(list []int32, by int32) []int32 {
	list = slices.Clone(list)
	for i := range list {
		list[i] += by
	}
	return list
}

func poolName(i int) string { return fmt.Sprintf("weight_%d", i) }

func readPoolWeights(d *decoder, c *Component) error {
	for i := range c.Offsets {
		if err := readParam(d, c, poolName(i), 1); err != nil {
			return err
		}
	}
	return nil
}

func writePoolWeights(w *kio.Writer, c *Component) {
	for _, p := range c.Params {
		writeParam(w, &p)
	}
}

func readUnits(d *decoder, c *Component) (err error) {
	c.VisibleType, err = d.Token()
	if err == nil {
		c.HiddenType, err = d.Token()
	}
	return err
}

func writeUnits(w *kio.Writer, c *Component) {
	w.Token(c.VisibleType)
	w.Token(c.HiddenType)
}

func readStats(d *decoder, c *Component) error {
	var m kio.Dense[float64]
	if err := kio.ReadMatrix(d.Reader, &m); err != nil {
		return err
	}
	c.Stats = m.Data
	if m.Rows != c.Out || m.Cols != c.In {
		return fmt.Errorf("the statistics are %d x %d, but its sizes call for %d x %d", m.Rows, m.Cols, c.Out, c.In)
	}
	return nil
}

func writeStats(w *kio.Writer, c *Component) {
	kio.WriteMatrix(w, &kio.Dense[float64]{Rows: c.Out, Cols: c.In, Data: c.Stats})
}
