package dynlib

import (
	"bytes"
	"fmt"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Missing is the status that a call returns when its function is not bound.
const Missing = -1

// Table lists the functions that a binding uses. The zero value is empty.
type Table struct{ procs []*Proc }

// Proc is one C function whose arguments and result are integers or pointers.
type Proc struct {
	Name     string
	optional bool
	addr     uintptr
}

// Need adds a function without which the library is of no use.
func (t *Table) Need(name string) *Proc {
	p := &Proc{Name: name}
	t.procs = append(t.procs, p)
	return p
}

// Want adds a function that older versions lack. Calling it there returns [Missing].
func (t *Table) Want(name string) *Proc {
	p := t.Need(name)
	p.optional = true
	return p
}

// Names returns the name of every function.
func (t *Table) Names() []string {
	names := make([]string, len(t.procs))
	for i, p := range t.procs {
		names[i] = p.Name
	}
	return names
}

// lookUp returns the address of each function in a library, which is 0 for an optional one that it lacks.
func (t *Table) lookUp(handle uintptr) ([]uintptr, error) {
	addrs := make([]uintptr, len(t.procs))
	for i, p := range t.procs {
		addrs[i] = symbol(handle, p.Name)
		if addrs[i] == 0 && !p.optional {
			return nil, fmt.Errorf("it lacks %s", p.Name)
		}
	}
	return addrs, nil
}

func (t *Table) bind(addrs []uintptr) {
	for i, p := range t.procs {
		p.addr = addrs[i]
	}
}

// Found reports whether the function is bound.
func (p *Proc) Found() bool { return p.addr != 0 }

// Call calls a function that returns a C int. Write a Go pointer as uintptr(unsafe.Pointer(p)) in the
// argument list itself, which keeps it in place until the call returns.
//
//go:uintptrescapes
func (p *Proc) Call(args ...uintptr) int32 {
	if p.addr == 0 {
		return Missing
	}
	r, _, _ := purego.SyscallN(p.addr, args...)
	return int32(r)
}

// Word is like Call for a function that returns a pointer or a size. It returns 0 if that is not bound.
//
//go:uintptrescapes
func (p *Proc) Word(args ...uintptr) uintptr {
	if p.addr == 0 {
		return 0
	}
	r, _, _ := purego.SyscallN(p.addr, args...)
	return r
}

var frames = sync.Pool{New: func() any { return new([32]uintptr) }}

// Fast is like Call and allocates nothing, but does not protect Go pointers: the caller may pass only
// those that it knows to be on the heap, and keeps them alive.
func (p *Proc) Fast(args ...uintptr) int32 {
	frame := frames.Get().(*[32]uintptr)
	status := p.Call(frame[:copy(frame[:], args)]...)
	frames.Put(frame)
	return status
}

// Register makes the Go function that fn points to call p, for C functions that take floats or structs
// by value. It leaves it nil if p is not bound.
func (p *Proc) Register(fn any) {
	if p.addr != 0 {
		purego.RegisterFunc(fn, p.addr)
	}
}

// CString returns a copy of s that ends in a zero byte.
func CString(s string) *byte { return &append([]byte(s), 0)[0] }

// GoString copies a string that C owns. The address 0 gives "".
func GoString(addr uintptr) string {
	if addr == 0 {
		return ""
	}
	p := Pointer(addr)
	n := 0
	for *(*byte)(unsafe.Add(p, n)) != 0 {
		n++
	}
	return string(unsafe.Slice((*byte)(p), n))
}

// Text returns what C wrote into buf, up to the first zero byte.
func Text(buf []byte) string {
	text, _, _ := bytes.Cut(buf, []byte{0})
	return string(text)
}

// Pointer converts the address of memory that C owns.
func Pointer(addr uintptr) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&addr)) }
