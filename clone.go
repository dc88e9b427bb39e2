package kiln

import (
	"reflect"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// Clone returns a copy of a model with variables of its own, tied as the original's are. When an engine first
// meets one of them, it gives it the value that the original has there at that moment.
//
// Unexported fields, and those tagged `kiln:"-"`, are shared with the original.
func Clone[Model any](model Model) (Model, error) {
	if err := Vars(model).Err(); err != nil {
		return *new(Model), err
	}
	c := cloner{}
	c.replace(reflect.ValueOf(&model).Elem())
	return model, Vars(model).Err() // which names the new variables, so that none counts as hidden
}

// cloner holds the copy of everything that has been copied, by the original's identity.
type cloner map[visit]reflect.Value

// replace makes x, which can be set, refer to copies of what it refers to.
func (c cloner) replace(x reflect.Value) {
	if holdsNoVars(x.Type()) {
		return
	}
	switch x.Kind() {
	case reflect.Struct:
		for i := range x.NumField() {
			field := x.Type().Field(i)
			promoted := field.Anonymous && field.Type.Kind() == reflect.Struct
			if (field.IsExported() || promoted) && field.Tag.Get("kiln") != "-" {
				c.replace(x.Field(i))
			}
		}
	case reflect.Array:
		for i := range x.Len() {
			c.replace(x.Index(i))
		}
	case reflect.Interface:
		if !x.IsNil() {
			x.Set(c.copyOf(x.Elem()))
		}
	default:
		if x.IsNil() {
			return
		}
		if _, done := c[visitOf(x)]; !done {
			c.duplicate(x)
		}
		x.Set(c[visitOf(x)])
	}
}

func (c cloner) copyOf(x reflect.Value) reflect.Value {
	fresh := reflect.New(x.Type()).Elem()
	fresh.Set(x)
	c.replace(fresh)
	return fresh
}

// duplicate records a copy of what a pointer, slice or map refers to. It does so before filling it, for cycles.
func (c cloner) duplicate(x reflect.Value) {
	key := visitOf(x)
	switch {
	case x.Type() == varType:
		v := x.Interface().(*Var)
		twin := &Var{
			typ: v.typ, order: v.order, init: Init{source: v}, param: v.param, optional: v.optional, site: v.site,
		}
		twin.ir = &ir.Var{Name: "a clone of " + v.describe(), Type: v.ir.Type}
		c[key] = reflect.ValueOf(twin)
	case x.Type() == varSetType:
		set := &VarSet{}
		for _, e := range x.Interface().(*VarSet).entries {
			set.entries = append(set.entries, namedVar{e.names, c.copyOf(reflect.ValueOf(e.v)).Interface().(*Var)})
		}
		c[key] = reflect.ValueOf(set)
	case x.Kind() == reflect.Pointer:
		c[key] = reflect.New(x.Type().Elem())
		c[key].Elem().Set(x.Elem())
		c.replace(c[key].Elem())
	case x.Kind() == reflect.Slice:
		c[key] = reflect.MakeSlice(x.Type(), x.Len(), x.Len())
		for i := range x.Len() {
			c[key].Index(i).Set(c.copyOf(x.Index(i)))
		}
	default:
		c[key] = reflect.MakeMap(x.Type())
		for _, k := range x.MapKeys() {
			c[key].SetMapIndex(k, c.copyOf(x.MapIndex(k)))
		}
	}
}
