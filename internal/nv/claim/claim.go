// Package claim lets the jobs on a host tell each other which GPUs they use.
//
// A claim is a file that its holder keeps locked, in a folder that all users share. The system drops the lock
// when the process ends, however it ends, and an unlocked file counts for nothing. Claims are advice: they keep
// nobody off a GPU. Where the folder cannot be used they hold only within the process.
//
// Everything is safe from many goroutines. The caller owns a [Claim] and releases it.
package claim

import (
	"cmp"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
)

// DirVar is the environment variable that names the folder.
const DirVar = "KILN_CLAIMS"

const (
	suffix      = ".claim"
	lockTimeout = 10 * time.Second // in case the lock's holder was stopped while choosing a GPU
)

// Holder is who made a claim.
type Holder struct {
	PID     int
	User    string
	Program string
	Since   time.Time
}

// Claim is this process's claim on one GPU.
type Claim struct {
	Err error // why other processes cannot see it, if they cannot

	uuid   string
	holder Holder
	file   *os.File
}

var (
	mu    sync.Mutex
	local = map[*Claim]bool{} // those with no file
)

// List returns the holders of each claimed GPU, by UUID, the oldest first.
func List() map[string][]Holder {
	dir, unlock := lock()
	defer unlock()
	return list(dir)
}

// Take claims the GPU whose UUID choose returns. No other claim is made in between, so choose must be quick.
func Take(choose func(holders map[string][]Holder) (uuid string)) *Claim {
	dir, unlock := lock()
	defer unlock()
	c := &Claim{
		uuid: choose(list(dir)),
		holder: Holder{os.Getpid(), cmp.Or(os.Getenv("USER"), os.Getenv("USERNAME")), filepath.Base(os.Args[0]),
			time.Now()},
	}
	c.Err = c.createFile(dir)
	if c.Err != nil {
		local[c] = true
	}
	return c
}

func (c *Claim) createFile(dir string) error {
	file, err := os.CreateTemp(dir, c.uuid+".*"+suffix)
	if err != nil {
		return err
	}
	c.file = file
	err = tryLock(file)
	if err == nil {
		_ = file.Chmod(0o644) // without it only this user sees the claim
		err = json.NewEncoder(file).Encode(c.holder)
	}
	if err != nil {
		c.removeFile()
	}
	return err
}

// removeFile cannot fail in a way that matters: a file that stays behind is unlocked.
func (c *Claim) removeFile() {
	if c.file != nil {
		_ = c.file.Close()
		_ = os.Remove(c.file.Name())
		c.file = nil
	}
}

// Release ends the claim. It may be called again.
func (c *Claim) Release() {
	mu.Lock()
	defer mu.Unlock()
	delete(local, c)
	c.removeFile()
}

// lock keeps other goroutines and, if it can, other processes out of the folder.
func lock() (dir string, unlock func()) {
	mu.Lock()
	dir = cmp.Or(os.Getenv(DirVar), filepath.Join(sharedTemp(), "kiln-gpu-claims"))
	if err := os.Mkdir(dir, 0o777); err == nil {
		_ = os.Chmod(dir, 0o777|os.ModeSticky) // without it only this user can claim
	}
	path := filepath.Join(dir, "lock")
	if created, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o644); err == nil {
		_ = created.Chmod(0o644)
		_ = created.Close()
	}
	file, err := openUntrusted(path)
	if err != nil {
		return dir, mu.Unlock
	}
	for start := time.Now(); isLocked(tryLock(file)) && time.Since(start) < lockTimeout; {
		time.Sleep(time.Millisecond)
	}
	return dir, func() {
		unlockFile(file) // at once, even if a child that is being started has a copy of the descriptor
		_ = file.Close()
		mu.Unlock()
	}
}

func list(dir string) map[string][]Holder {
	holders := map[string][]Holder{}
	for c := range local {
		holders[c.uuid] = append(holders[c.uuid], c.holder)
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.Type().IsRegular() || !strings.HasSuffix(entry.Name(), suffix) {
			continue
		}
		if holder, ok := read(filepath.Join(dir, entry.Name())); ok {
			uuid, _, _ := strings.Cut(entry.Name(), ".")
			holders[uuid] = append(holders[uuid], holder)
		}
	}
	for _, list := range holders {
		slices.SortFunc(list, func(a, b Holder) int { return a.Since.Compare(b.Since) })
	}
	return holders
}

// read returns the holder of a live claim, and removes the file of one that has ended.
func read(path string) (holder Holder, live bool) {
	file, err := openUntrusted(path)
	if err != nil {
		return holder, false
	}
	live = isLocked(tryLock(file))
	if live {
		_ = json.NewDecoder(io.LimitReader(file, 4096)).Decode(&holder) // a claim counts even if its text is damaged
	} else {
		unlockFile(file)
	}
	_ = file.Close()
	if !live {
		_ = os.Remove(path) // another user's file stays
	}
	holder.User, holder.Program = printable(holder.User), printable(holder.Program)
	return holder, live
}

// printable replaces control characters, since the text is another user's and goes to a terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, s)
}
