package kiln

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
)

// VarSet is an ordered set of named variables. If [Vars] met a problem, the set carries that error, and returns it
// wherever it is used.
type VarSet struct {
	entries []namedVar
	err     error
}

// namedVar is a variable with its name, and then any others that it has because it is tied.
type namedVar struct {
	names []string
	v     *Var
}

// Vars finds the variables of a model: a *Var, a *VarSet, or any nest of structs, pointers, interfaces, slices and
// maps that holds them. Maps are taken in the order of their keys, and a tied variable is listed once.
//
// Names are PyTorch's: the path to the variable, joined by dots, with field names in snake case, so that
// Blocks[0].RunningMean is "blocks.0.running_mean". An embedded struct adds nothing to the path. The tag
// `kiln:"name"` renames a field, `kiln:",inline"` drops it from the path, and `kiln:"-"` leaves it out.
//
// A variable in an unexported field is an error. One that only a closure holds cannot be found here, and is an
// error when the model is trained or saved.
func Vars(model any) *VarSet {
	w := varWalk{set: &VarSet{}, index: map[*Var]int{}, taken: map[string]*Var{}, open: map[visit]bool{}}
	w.walk(reflect.ValueOf(model), "", "")
	if w.set.err != nil {
		w.set.err = fmt.Errorf("%s: Vars: %w", caller().Pos(), w.set.err)
	}
	return w.set
}

// Err returns the problem that [Vars] met, if any.
func (s *VarSet) Err() error {
	if s == nil {
		return errors.New("the set of variables is nil")
	}
	return s.err
}

// Len returns the number of variables.
func (s *VarSet) Len() int {
	if s == nil {
		return 0
	}
	return len(s.entries)
}

// At returns the variable at a place in the set, from 0, or nil if there is none. [Grad] gives gradients in this order.
func (s *VarSet) At(i int) *Var {
	if i < 0 || i >= s.Len() {
		return nil
	}
	return s.entries[i].v
}

// All yields each variable with its name.
func (s *VarSet) All() iter.Seq2[string, *Var] {
	return func(yield func(string, *Var) bool) {
		for i := range s.Len() {
			if !yield(s.entries[i].names[0], s.entries[i].v) {
				return
			}
		}
	}
}

// String gives a line for each variable, and then the count of the parameters' elements.
func (s *VarSet) String() string {
	if err := s.Err(); err != nil {
		return err.Error()
	}
	var text strings.Builder
	table, total := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0), 0
	for name, v := range s.All() {
		fmt.Fprintf(table, "%s\t%v\n", name, v)
		if v.param {
			total += v.typ.Shape.Size()
		}
	}
	_ = table.Flush() // a Builder takes everything
	return fmt.Sprintf("%s%d parameters in %d variables", &text, total, s.Params().Len())
}

// Filter returns the variables for which keep is true.
func (s *VarSet) Filter(keep func(name string, v *Var) bool) *VarSet {
	out := &VarSet{err: s.Err()}
	for i := range s.Len() {
		if e := s.entries[i]; keep(e.names[0], e.v) {
			out.entries = append(out.entries, e)
		}
	}
	return out
}

// Params returns the parameters, without the buffers.
func (s *VarSet) Params() *VarSet { return s.Filter(func(_ string, v *Var) bool { return v.param }) }

var (
	varType    = reflect.TypeFor[*Var]()
	varSetType = reflect.TypeFor[*VarSet]()
)

// visit identifies what a pointer, map or slice refers to.
type visit struct {
	typ     reflect.Type
	pointer uintptr
	length  int
}

func visitOf(x reflect.Value) visit {
	v := visit{typ: x.Type(), pointer: x.Pointer()}
	if x.Kind() == reflect.Slice {
		v.length = x.Len()
	}
	return v
}

// holdsNoVars reports whether values of a type cannot hold a model's variables.
func holdsNoVars(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Interface, reflect.Struct:
		return false
	case reflect.Pointer:
		return slices.Contains(handleTypes, t)
	case reflect.Slice, reflect.Array, reflect.Map:
		return t.Elem() != t && holdsNoVars(t.Elem())
	}
	return true
}

var handleTypes = []reflect.Type{
	reflect.TypeFor[*Engine](), reflect.TypeFor[*Program](), reflect.TypeFor[*Array](),
	reflect.TypeFor[Tensor]().Field(0).Type, reflect.TypeFor[*Graph](),
}

type varWalk struct {
	set   *VarSet
	index map[*Var]int
	taken map[string]*Var
	open  map[visit]bool // on the way to where the walk is, so that cycles end
}

func (w *varWalk) fail(format string, args ...any) {
	w.set.err = cmp.Or(w.set.err, fmt.Errorf(format, args...))
}

// walk visits x, which has the given name. hidden names the unexported field that x is inside, if any.
func (w *varWalk) walk(x reflect.Value, name, hidden string) {
	if !x.IsValid() || holdsNoVars(x.Type()) || w.set.err != nil {
		return
	}
	if k := x.Kind(); k == reflect.Pointer || k == reflect.Map || k == reflect.Slice {
		if x.IsNil() || w.open[visitOf(x)] {
			return
		}
		w.open[visitOf(x)] = true
		defer delete(w.open, visitOf(x))
	}
	switch kind := x.Kind(); {
	case (x.Type() == varType || x.Type() == varSetType) && hidden != "":
		w.fail("the unexported field %s holds a variable: export it, or tag it `kiln:\"-\"` to leave it out", hidden)
	case x.Type() == varType.Elem():
		w.fail("%s is a Var: hold it as a *Var", name)
	case x.Type() == varType:
		w.add(name, x.Interface().(*Var))
	case x.Type() == varSetType:
		inner := x.Interface().(*VarSet)
		for _, e := range inner.entries {
			for _, alias := range e.names {
				w.add(joinName(name, alias), e.v)
			}
		}
		w.set.err = cmp.Or(w.set.err, inner.err)
	case kind == reflect.Pointer || kind == reflect.Interface:
		w.walk(x.Elem(), name, hidden)
	case kind == reflect.Struct:
		w.walkFields(x, name, hidden)
	case kind == reflect.Map:
		for _, key := range sortedKeys(x) {
			w.walk(x.MapIndex(key), joinName(name, fmt.Sprint(key)), hidden)
		}
	default:
		for i := range x.Len() {
			w.walk(x.Index(i), joinName(name, strconv.Itoa(i)), hidden)
		}
	}
}

func (w *varWalk) walkFields(x reflect.Value, name, hidden string) {
	for i := range x.NumField() {
		field, inside := x.Type().Field(i), hidden
		part := field.Tag.Get("kiln")
		switch {
		case part == "-":
			continue
		case part == ",inline" || part == "" && field.Anonymous:
			part = ""
		case part == "":
			part = snakeCase(field.Name)
		}
		promoted := field.Anonymous && field.Type.Kind() == reflect.Struct
		if !field.IsExported() && !promoted && inside == "" {
			inside = fmt.Sprintf("%v.%s", x.Type(), field.Name)
		}
		w.walk(x.Field(i), joinName(name, part), inside)
	}
}

func (w *varWalk) add(name string, v *Var) {
	if err := v.check(); err != nil {
		w.fail("%s: %w", name, err)
		return
	}
	if other := w.taken[name]; other != nil {
		if other != v {
			w.fail("two variables are named %q", name)
		}
		return
	}
	w.taken[name] = v
	v.name.CompareAndSwap(nil, &name)
	if i, tied := w.index[v]; tied {
		w.set.entries[i].names = append(w.set.entries[i].names, name)
		return
	}
	w.index[v] = len(w.set.entries)
	w.set.entries = append(w.set.entries, namedVar{[]string{name}, v})
}

func sortedKeys(m reflect.Value) []reflect.Value {
	keys := m.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int {
		if a.CanInt() {
			return cmp.Compare(a.Int(), b.Int())
		}
		if a.CanUint() {
			return cmp.Compare(a.Uint(), b.Uint())
		}
		return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b))
	})
	return keys
}

func joinName(prefix, part string) string {
	if prefix == "" || part == "" {
		return prefix + part
	}
	return prefix + "." + part
}

// snakeCase turns RunningMean into running_mean, QKV into qkv and OutProj2 into out_proj2.
func snakeCase(name string) string {
	var out []rune
	letters := []rune(name)
	for i, r := range letters {
		if i > 0 && unicode.IsUpper(r) && letters[i-1] != '_' {
			endsAcronym := i+1 < len(letters) && unicode.IsLower(letters[i+1])
			if !unicode.IsUpper(letters[i-1]) || endsAcronym {
				out = append(out, '_')
			}
		}
		out = append(out, r)
	}
	return strings.ToLower(string(out))
}
