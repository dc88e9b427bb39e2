package checkpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/kiln/kiln/internal/format/atomicfile"
)

// Folder is a locked folder of checkpoints. It serves one goroutine at a time.
type Folder struct {
	dir     string
	log     *slog.Logger
	lock    *flock.Flock
	files   []entry // the oldest first
	highest int64
	refused error // why it cannot be locked for writing
	damage  error // of the last checkpoint that was passed over
}

type entry struct {
	number           int64
	partial, ignored bool // it is ignored if it is damaged or superseded
}

const (
	lockName  = "lock"
	begunName = "begun"
)

var fileName = regexp.MustCompile(`^(\d{8,15})(-partial)?\.ckpt$`)

func (f *Folder) path(e entry) string {
	if e.partial {
		return filepath.Join(f.dir, fmt.Sprintf("%08d-partial.ckpt", e.number))
	}
	return filepath.Join(f.dir, fmt.Sprintf("%08d.ckpt", e.number))
}

// Any reports whether a folder holds a checkpoint, damaged or not.
func Any(dir string) bool {
	names, _ := os.ReadDir(dir)
	return slices.ContainsFunc(names, func(name fs.DirEntry) bool { return fileName.MatchString(name.Name()) })
}

// BegunFile returns the path of a note about a run that has no checkpoint yet. Writing one removes it.
func BegunFile(dir string) string { return filepath.Join(dir, begunName) }

// LockFile returns the path of a folder's lock, which is made by the first run and never changed.
func LockFile(dir string) string { return filepath.Join(dir, lockName) }

// Remove removes a folder's checkpoints, its note and its lock, and the folder if it holds nothing else.
func Remove(dir string) {
	names, _ := os.ReadDir(dir)
	for _, name := range names {
		if name.Name() == lockName || name.Name() == begunName || fileName.MatchString(name.Name()) ||
			shareName.MatchString(name.Name()) {
			_ = os.Remove(filepath.Join(dir, name.Name()))
		}
	}
	_ = syscall.Rmdir(dir) // a link to a folder stays
}

// Open makes the folder if need be, and locks it until it is closed or the process ends. One that cannot be written is
// opened for reading, and [Folder.Check] says why.
func Open(dir string, log *slog.Logger) (*Folder, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	f := &Folder{dir: dir, log: log}
	if err := f.acquire(); err != nil {
		return nil, err
	}
	if err := f.list(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	if f.refused == nil {
		for _, partial := range []bool{false, true} {
			atomicfile.Tidy(f.path(entry{number: f.highest + 1, partial: partial}))
		}
	}
	return f, nil
}

func (f *Folder) list() error {
	names, err := os.ReadDir(f.dir)
	for _, name := range names {
		if match := fileName.FindStringSubmatch(name.Name()); match != nil {
			number, _ := strconv.ParseInt(match[1], 10, 64)
			f.files, f.highest = append(f.files, entry{number: number, partial: match[2] != ""}), max(f.highest, number)
		}
	}
	slices.SortFunc(f.files, func(a, b entry) int { return cmp.Compare(a.number, b.number) })
	return err
}

// Peek returns the identity in a folder's newest sound checkpoint, or nil. It takes no lock.
func Peek(dir string) []byte {
	if sections := PeekSections(dir); len(sections) > 0 {
		return sections[0]
	}
	return nil
}

// PeekSections is like [Peek], but returns all the sections.
func PeekSections(dir string) [][]byte {
	f := &Folder{dir: dir, log: slog.New(slog.DiscardHandler)}
	if f.list() != nil {
		return nil
	}
	_, file, _ := f.Latest(true)
	sections, _ := Decode(file)
	return sections
}

// Supersede has the folder act as an empty one. Its checkpoints stay on the disk until another has been written.
func (f *Folder) Supersede() {
	for i := range f.files {
		f.files[i].ignored = true
	}
}

func (f *Folder) acquire() error {
	const patience = time.Second // for a process that has been killed, and is not gone yet
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	// Over NFS a file must be open for writing to be locked.
	path := filepath.Join(f.dir, lockName)
	f.lock = flock.New(path, flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o666))
	_, err := f.lock.TryLockContext(ctx, patience/20)
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Op == "open" {
		f.refused = fmt.Errorf("cannot write to %s: %w", f.dir, failed.Err)
		// Readers share the lock, since another user may be able to write. If there is none to take, they do without.
		f.lock = flock.New(path, flock.SetFlag(os.O_RDONLY))
		_, err = f.lock.TryRLockContext(ctx, patience/20)
		if !errors.Is(err, context.DeadlineExceeded) {
			return nil
		}
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("another run is using %s; wait for it to end, or use another folder", f.dir)
	case errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.ENOLCK):
		f.log.Warn(fmt.Sprintf("%s cannot be locked (%v), so nothing keeps a second run out of it", f.dir, err))
	case err != nil:
		return fmt.Errorf("cannot lock %s: %w", f.dir, cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}

// Close lets another run have the folder.
func (f *Folder) Close() error { return f.lock.Close() }

// Check reports why a checkpoint could not be written, if it could not.
func (f *Folder) Check() error {
	if f.refused != nil {
		return f.refused
	}
	return atomicfile.Check(f.path(entry{number: f.highest + 1}))
}

// Latest returns the newest checkpoint that is not damaged, and not partial unless that is allowed, or "" if there is
// none. It is an error if there are only damaged ones, since starting again would be a loss.
func (f *Folder) Latest(partial bool) (path string, file []byte, err error) {
	damage := f.damage
	f.damage = nil
	for i, e := range slices.Backward(f.files) {
		if e.ignored || e.partial && !partial {
			continue
		}
		if damage != nil {
			f.log.Warn(fmt.Sprintf("%v; using the one before", damage))
		}
		file, err = os.ReadFile(f.path(e))
		if err != nil {
			return "", nil, err
		}
		_, err = Decode(file)
		switch {
		case err == nil:
			return f.path(e), file, nil
		case errors.Is(err, errVersion):
			return "", nil, fmt.Errorf("%s: %w", f.path(e), err)
		}
		f.files[i].ignored, damage = true, fmt.Errorf("the checkpoint %s is damaged: %w", f.path(e), err)
	}
	if damage != nil {
		return "", nil, fmt.Errorf("%w. There is no good one before it; to start again, remove %s", damage, f.dir)
	}
	return "", nil, nil
}

// Reject has [Folder.Latest] pass over a checkpoint whose [Shares] are damaged.
func (f *Folder) Reject(path string, cause error) {
	for i, e := range f.files {
		f.files[i].ignored = e.ignored || f.path(e) == path
	}
	f.damage = fmt.Errorf("the checkpoint %s is damaged: %w", path, cause)
}

// Write adds a checkpoint, with any shares that are already on the disk. A partial one is from inside an epoch.
// Once it is on the disk, the others are removed, except for the one before it and the newest that is not partial.
func (f *Folder) Write(sections []Section, shares *Shares, partial bool) error {
	if f.refused != nil {
		return f.refused
	}
	next := entry{number: f.highest + 1, partial: partial}
	err := atomicfile.Write(f.path(next), func(w io.Writer) error {
		if shares == nil {
			return encode(w, version, sections)
		}
		text, _ := json.Marshal(shares) // it is plain data
		return encode(w, shardedVersion, append(sections, Section{text}))
	})
	if err != nil {
		return err
	}
	_ = os.Remove(BegunFile(f.dir)) // there is seldom one
	kept, hasWhole := []entry{next}, !partial
	for _, e := range slices.Backward(f.files) {
		if !e.ignored && (len(kept) < 2 || !hasWhole && !e.partial) {
			kept, hasWhole = slices.Insert(kept, 0, e), hasWhole || !e.partial
		} else {
			_ = os.Remove(f.path(e)) // if that fails, the next run removes it
		}
	}
	f.files, f.highest = kept, next.number
	f.removeShares()
	return nil
}
