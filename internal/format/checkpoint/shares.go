package checkpoint

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// Shares describes the files of a sharded checkpoint, one from each rank. Each holds that rank's share of each variable
// in turn: the variable as it is stored, flattened, padded and cut into equal parts.
type Shares struct {
	Number int64    `json:"number"` // of the checkpoint
	Sums   []uint32 `json:"sums"`   // the CRC-32C of each file
	Vars   []Shared `json:"vars"`
}

// Shared is a variable in [Shares].
type Shared struct {
	Name  string `json:"name"`
	Type  string `json:"type"`  // with its shape, as it is stored
	Bytes int64  `json:"bytes"` // of one share
}

var shareName = regexp.MustCompile(`^(\d{8,15})-rank\d+\.share$`)

func (s *Shares) path(dir string, rank int) string {
	return filepath.Join(dir, fmt.Sprintf("%08d-rank%d.share", s.Number, rank))
}

// SharesOf returns those of a checkpoint that [Decode] has accepted, or nil, and its other sections.
func SharesOf(file []byte, sections [][]byte) (_ *Shares, others [][]byte, _ error) {
	if Version(file) != shardedVersion || len(sections) == 0 {
		return nil, sections, nil
	}
	s, last := &Shares{}, len(sections)-1
	err := json.Unmarshal(sections[last], s)
	empty := func(v Shared) bool { return v.Bytes <= 0 }
	if err != nil || len(s.Sums) == 0 || slices.ContainsFunc(s.Vars, empty) {
		return nil, nil, errors.New("its list of the ranks' files makes no sense")
	}
	return s, sections[:last], nil
}

// Write writes a rank's file, with what read gives for each variable, and returns its checksum once it is on the disk.
// It counts only when the checkpoint that names it is written.
func (s *Shares) Write(dir string, rank int, read func(i int) ([]byte, error)) (sum uint32, err error) {
	file, err := os.Create(s.path(dir, rank))
	if err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, file.Close()) }()
	w := bufio.NewWriter(file)
	for i := range s.Vars {
		data, err := read(i)
		if err == nil {
			_, err = w.Write(data)
		}
		if err != nil {
			return 0, err
		}
		sum = crc32.Update(sum, castagnoli, data)
	}
	return sum, cmp.Or(w.Flush(), file.Sync())
}

// Check reports why a rank's file is not as it was written, if it is not.
func (s *Shares) Check(dir string, rank int) error {
	file, err := os.Open(s.path(dir, rank))
	if err != nil {
		return err
	}
	defer file.Close()
	hash := crc32.New(castagnoli)
	if _, err := io.Copy(hash, file); err != nil || hash.Sum32() == s.Sums[rank] {
		return err
	}
	return fmt.Errorf("the checksum of %s is wrong, so it is cut off or has been changed", file.Name())
}

// Read fills data with the bytes of a variable from an offset on, as far as the files have them.
func (s *Shares) Read(dir string, variable int, offset int64, data []byte) error {
	start, size := int64(0), s.Vars[variable].Bytes
	for _, v := range s.Vars[:variable] {
		start += v.Bytes
	}
	for rank := offset / size; len(data) > 0 && rank < int64(len(s.Sums)); rank++ {
		file, err := os.Open(s.path(dir, int(rank)))
		if err != nil {
			return err
		}
		count, err := file.ReadAt(data[:min(int64(len(data)), size-offset%size)], start+offset%size)
		if err := cmp.Or(err, file.Close()); err != nil {
			return fmt.Errorf("%s: %w", file.Name(), err)
		}
		data, offset = data[count:], offset+int64(count)
	}
	return nil
}

// Next returns the number of the checkpoint that is written next.
func (f *Folder) Next() int64 { return f.highest + 1 }

// removeShares removes the ranks' files that no checkpoint names.
func (f *Folder) removeShares() {
	names, _ := os.ReadDir(f.dir)
	for _, name := range names {
		if match := shareName.FindStringSubmatch(name.Name()); match != nil {
			number, _ := strconv.ParseInt(match[1], 10, 64)
			if !slices.ContainsFunc(f.files, func(e entry) bool { return e.number == number }) {
				_ = os.Remove(filepath.Join(f.dir, name.Name())) // if that fails, a later one removes it
			}
		}
	}
}
