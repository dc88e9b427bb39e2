// Package kcache keeps bytes on disk by key: compiled kernels, tuning results, library plans.
//
// A cache only ever saves time. An entry that is damaged, or from another version of the format, is a miss,
// and a folder that cannot be written keeps nothing; neither is an error. Entries are written whole and then
// renamed, so any number of goroutines and processes may share a folder. Get's result belongs to the caller,
// and Put does not keep its argument.
package kcache

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The environment variables that [Default] reads.
const (
	DirVar   = "KILN_CACHE"       // the folder, or "off"
	LimitVar = "KILN_CACHE_LIMIT" // in MiB
)

const (
	defaultLimit = 1 << 30
	magic        = "kiln cache 1\n"
	headerSize   = len(magic) + sha256.Size
	suffix       = ".kiln"
	touchAfter   = time.Hour // how stale an entry's time of last use may get
)

// Key names an entry.
type Key [sha256.Size]byte

// NewKey hashes everything that an entry depends on. The boundaries between parts count.
func NewKey(parts ...string) Key {
	h := sha256.New()
	for _, part := range parts {
		h.Write(binary.LittleEndian.AppendUint64(nil, uint64(len(part))))
		_, _ = io.WriteString(h, part) // a hash takes all that it is given
	}
	return Key(h.Sum(nil))
}

// Cache is one folder. A nil Cache keeps nothing.
type Cache struct {
	dir   string
	limit int64

	mu   sync.Mutex
	room int64 // what may be written before the folder is measured again
}

// New returns the cache in dir. When it outgrows limit bytes, the entries unused for longest go.
func New(dir string, limit int64) *Cache { return &Cache{dir: dir, limit: limit} }

var defaults sync.Map // a folder and the limit's text to *Cache

// Default returns the cache that KILN_CACHE names, or else "kiln" in the user's cache folder.
func Default() *Cache {
	dir := os.Getenv(DirVar)
	if dir == "off" {
		return nil
	}
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return nil
		}
		dir = filepath.Join(base, "kiln")
	}
	limit, text := int64(defaultLimit), os.Getenv(LimitVar)
	mib, err := strconv.ParseUint(text, 10, 32)
	valid := err == nil && mib > 0
	if valid {
		limit = int64(mib) << 20
	}
	c, seen := defaults.LoadOrStore([2]string{dir, text}, New(dir, limit))
	if !seen && !valid && text != "" {
		slog.Warn(LimitVar+" is not a positive number of MiB, so the kernel cache keeps its default limit",
			"value", text, "MiB", limit>>20)
	}
	return c.(*Cache)
}

// Get returns what was put under key.
func (c *Cache) Get(key Key) ([]byte, bool) {
	if c == nil {
		return nil, false
	}
	path := c.path(key)
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() > c.limit {
		return nil, false
	}
	file, err := os.ReadFile(path)
	if err != nil || len(file) < headerSize || !bytes.Equal(file[:headerSize], header(key, file[headerSize:])) {
		return nil, false
	}
	if time.Since(info.ModTime()) > touchAfter {
		_ = os.Chtimes(path, time.Time{}, time.Now()) // a read-only cache is never trimmed either
	}
	return file[headerSize:], true
}

// Put keeps data under key, if it can. It keeps nothing so large that all else would have to go.
func (c *Cache) Put(key Key, data []byte) {
	if c == nil || int64(headerSize+len(data)) > c.limit/4*3 {
		return
	}
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return
	}
	path := c.path(key)
	tmp, err := os.CreateTemp(c.dir, filepath.Base(path)+".*")
	if err != nil {
		return
	}
	n, err := tmp.Write(append(header(key, data), data...))
	err = errors.Join(err, tmp.Close())
	if err == nil {
		err = os.Rename(tmp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(tmp.Name()) // or else trim does, in time
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.room -= int64(n)
	if c.room < 0 {
		c.room = min(c.limit-c.trim(), c.limit/8) // other processes write too
	}
}

func (c *Cache) path(key Key) string { return filepath.Join(c.dir, hex.EncodeToString(key[:])+suffix) }

// header covers the key too, so that a file under the wrong name is a miss.
func header(key Key, data []byte) []byte {
	h := sha256.New()
	h.Write(key[:])
	h.Write(data)
	return h.Sum([]byte(magic))
}

// trim brings a cache that is over its limit down to three quarters of it, and returns its size.
// It leaves other people's files alone.
func (c *Cache) trim() (size int64) {
	entries, _ := os.ReadDir(c.dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if strings.Index(entry.Name(), suffix) != hex.EncodedLen(sha256.Size) {
			continue
		}
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
			size += info.Size()
		}
	}
	if size <= c.limit {
		return size
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, info := range files {
		if size <= c.limit/4*3 {
			break
		}
		if err := os.Remove(filepath.Join(c.dir, info.Name())); err == nil {
			size -= info.Size()
		}
	}
	return size
}
