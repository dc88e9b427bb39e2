package cudnn

import (
	"fmt"
	"slices"
	"unsafe"
)

var (
	backendCreate   = procs.Need("cudnnBackendCreateDescriptor")
	backendDestroy  = procs.Need("cudnnBackendDestroyDescriptor")
	backendSet      = procs.Need("cudnnBackendSetAttribute")
	backendGet      = procs.Need("cudnnBackendGetAttribute")
	backendFinalize = procs.Need("cudnnBackendFinalize")
	backendExecute  = procs.Need("cudnnBackendExecute")
)

// A descriptor is a cudnnBackendDescriptor_t.
type descriptor uintptr

// A setting gives a descriptor one attribute.
type setting func(descriptor) error

// is returns the setting of a to values, which the library copies.
func (a attribute[T]) is(values ...T) setting {
	return func(d descriptor) error {
		err := check(backendSet, backendSet.Call(uintptr(d), uintptr(a.value), uintptr(a.element),
			uintptr(len(values)), uintptr(unsafe.Pointer(unsafe.SliceData(values)))))
		if err != nil {
			return fmt.Errorf("%s: %w", a.name, err)
		}
		return nil
	}
}

// read fills room with the attribute's values, and returns how many there are. To read descriptors, fill room
// with blank ones first.
func (a attribute[T]) read(d descriptor, room []T) (int, error) {
	var count int64
	err := check(backendGet, backendGet.Call(uintptr(d), uintptr(a.value), uintptr(a.element),
		uintptr(len(room)), uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(unsafe.SliceData(room)))))
	if err != nil {
		return 0, fmt.Errorf("%s: %w", a.name, err)
	}
	return int(max(count, 0)), nil
}

// A scope owns descriptors. It keeps its first error and then does nothing more, so that a series of calls
// needs one check.
type scope struct {
	owned []descriptor
	err   error
}

// create returns a descriptor that is not filled in.
func (s *scope) create(kind constant) descriptor {
	if s.err != nil {
		return 0
	}
	var d descriptor
	if err := check(backendCreate, backendCreate.Call(uintptr(kind.value), uintptr(unsafe.Pointer(&d)))); err != nil {
		s.err = fmt.Errorf("%s: %w", kind.name, err)
		return 0
	}
	s.owned = append(s.owned, d)
	return d
}

func (s *scope) createMany(kind constant, n int) []descriptor {
	list := make([]descriptor, n)
	for i := range list {
		list[i] = s.create(kind)
	}
	return list
}

// build returns a finalized descriptor.
func (s *scope) build(kind constant, settings ...setting) descriptor {
	d := s.create(kind)
	for _, set := range settings {
		if s.err == nil {
			s.err = set(d)
		}
	}
	if s.err == nil {
		if err := check(backendFinalize, backendFinalize.Call(uintptr(d))); err != nil {
			s.err = fmt.Errorf("%s: %w", kind.name, err)
		}
	}
	return d
}

// take moves d here from another scope.
func (s *scope) take(from *scope, d descriptor) {
	from.owned = slices.DeleteFunc(from.owned, func(other descriptor) bool { return other == d })
	s.owned = append(s.owned, d)
}

// close destroys the descriptors, each before those that it was made from.
func (s *scope) close() {
	for _, d := range slices.Backward(s.owned) {
		backendDestroy.Fast(uintptr(d))
	}
	s.owned = nil
}

// count returns how many values an attribute has.
func count[T any](s *scope, d descriptor, a attribute[T]) (n int) {
	if s.err == nil {
		n, s.err = a.read(d, nil)
	}
	return n
}

// list returns the part of room that an attribute fills.
func list[T any](s *scope, d descriptor, a attribute[T], room []T) []T {
	n := 0
	if s.err == nil && len(room) > 0 {
		n, s.err = a.read(d, room)
	}
	return room[:min(n, len(room))]
}

// get returns an attribute that has one value.
func get[T any](s *scope, d descriptor, a attribute[T]) T {
	room := make([]T, 1)
	list(s, d, a, room)
	return room[0]
}
