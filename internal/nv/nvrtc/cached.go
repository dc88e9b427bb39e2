package nvrtc

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/kiln/kiln/internal/nv/kcache"
)

// identity tells compilers apart. The library reports no patch number, so its path and size stand in for one.
var identity = sync.OnceValues(func() (string, error) {
	major, minor, err := Version()
	if err != nil {
		return "", err
	}
	lib, _ := Load()
	var size int64
	if info, err := os.Stat(lib.Path); err == nil {
		size = info.Size()
	}
	return fmt.Sprintf("nvrtc %d.%d %s %d", major, minor, lib.Path, size), nil
})

var include = regexp.MustCompile(`(?m)^\s*#\s*include\b`)

// Cached is like [Compile], but keeps its results in the cache on disk. A source that includes other files
// is compiled each time, since they may have changed.
func Cached(src Source) (Binary, error) {
	compiler, err := identity()
	if err != nil {
		return Binary{}, err
	}
	includesFile := func(option string) bool { return strings.Contains(option, "-include") }
	if include.MatchString(src.Code) || slices.ContainsFunc(src.Options, includesFile) {
		return Compile(src)
	}
	cache := kcache.Default()
	key := kcache.NewKey(compiler, src.Name, src.Code, fmt.Sprintf("%q", src.options()), fmt.Sprintf("%q", src.Kernels))
	compile := func() (Binary, error) {
		bin, err := Compile(src)
		if err == nil {
			cache.Put(key, slices.Concat([]byte(strings.Join(bin.Symbols, " ")), []byte{0}, bin.Cubin))
		}
		return bin, err
	}
	if data, ok := cache.Get(key); ok {
		if names, cubin, ok := bytes.Cut(data, []byte{0}); ok {
			bin := Binary{Cubin: cubin, Symbols: strings.Fields(string(names)), recompile: compile}
			if len(bin.Symbols) == len(src.Kernels) {
				return bin, nil
			}
		}
	}
	return compile()
}

// Use calls load with b. If that fails and b came from the cache, the entry may be to blame, so it is compiled
// again and replaced, and load gets a second try.
func (b Binary) Use(load func(Binary) error) error {
	err := load(b)
	if err == nil || b.recompile == nil {
		return err
	}
	b, err = b.recompile()
	if err != nil {
		return err
	}
	return load(b)
}
