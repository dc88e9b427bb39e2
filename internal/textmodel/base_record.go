package textmodel

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
)

// BaseFile is what kiln records of the base that it tuned an adapter over. It is a file of its own, since PEFT
// complains of settings that it does not know.
const BaseFile = "kiln_base.json"

const baseVersion = 1

// baseRecord is a [BaseFile].
type baseRecord struct {
	Version int `json:"version"`
	Bits    int `json:"bits,omitempty"` // of the base's weights, if they were quantized
	// Files are those of the weights, by their paths. A base on the hub has none, since its commit stands for them.
	Files map[string]fileDigest `json:"files,omitempty"`
}

// fileDigest covers every byte of a file. It is meant to catch accidents, and a CRC is fast enough to be taken
// whenever the file is loaded.
type fileDigest struct {
	Size int64  `json:"size"`
	CRC  uint32 `json:"crc32c"`
}

// Write adds the file's next bytes.
func (d *fileDigest) Write(p []byte) (int, error) {
	d.Size += int64(len(p))
	d.CRC = crc32.Update(d.CRC, crc32.MakeTable(crc32.Castagnoli), p) // the table is made once
	return len(p), nil
}

// BaseRecord returns the [BaseFile] for a new adapter of this model.
func (ck *Checkpoint) BaseRecord(ctx context.Context) ([]byte, error) {
	record := baseRecord{Version: baseVersion, Bits: ck.bits, Files: map[string]fileDigest{}}
	if ck.folder.snapshot != nil {
		return indented(record), nil
	}
	for _, file := range ck.files {
		var digest fileDigest
		err := ck.readWeights(ctx, file, func(r io.Reader) error {
			_, err := io.Copy(&digest, r)
			return err
		})
		if err != nil {
			return nil, err
		}
		record.Files[file] = digest
	}
	return indented(record), nil
}

// readBaseRecord returns an adapter's record, which is empty if it has none.
func (f *Folder) readBaseRecord(ctx context.Context) (record baseRecord, _ error) {
	if !f.Has(BaseFile) {
		return record, nil
	}
	var head struct{ Version int } // first, since another version's fields may have other types
	if err := f.readJSON(ctx, BaseFile, &head); err != nil {
		return record, err
	} else if head.Version != baseVersion {
		return record, f.fault(BaseFile,
			lacks("it is of version %d, and this kiln reads %d", head.Version, baseVersion))
	}
	if err := f.readJSON(ctx, BaseFile, &record); err != nil {
		return record, err
	} else if !slices.Contains([]int{0, 4, 8}, record.Bits) {
		return record, f.fault(BaseFile, fmt.Errorf("bits is %d, and must be 8 or 4", record.Bits))
	}
	return record, nil
}

// checkBaseSizes holds the names and sizes of the base's files to the record. Their contents are checked as they are
// loaded, by [Checkpoint.readWeights].
func (ck *Checkpoint) checkBaseSizes() error {
	for _, file := range slices.Sorted(maps.Keys(ck.record.Files)) {
		if !slices.Contains(ck.files, file) {
			return ck.baseChanged("they are no longer in %s", file)
		}
		info, err := fs.Stat(ck.folder.FS, file)
		if err != nil {
			return ck.folder.fault(file, err)
		} else if want := ck.record.Files[file].Size; info.Size() != want {
			return ck.baseChanged("%s had %d bytes, and has %d", file, want, info.Size())
		}
	}
	for _, file := range ck.files {
		if _, known := ck.record.Files[file]; !known && len(ck.record.Files) > 0 {
			return ck.baseChanged("%s is new", file)
		}
	}
	return nil
}

// readWeights opens a file of weights for the length of a call. If an adapter has a digest of it, that is checked on
// the bytes as they pass, so that the file is not read twice.
func (ck *Checkpoint) readWeights(ctx context.Context, file string, use func(io.Reader) error) error {
	holder := ck.holder(file)
	f, err := holder.FS.Open(file)
	if err != nil {
		return holder.fault(file, err)
	}
	defer f.Close()
	r := untilDone(ctx, f)
	if want, recorded := ck.record.Files[file]; recorded {
		var got fileDigest
		err = use(io.TeeReader(r, &got))
		// The rest is read even after a failure, which a change would explain.
		if _, unread := io.Copy(&got, r); unread != nil {
			err = unread
		} else if got != want {
			return ck.baseChanged("%s has other contents", file)
		}
	} else {
		err = use(r)
	}
	if err != nil {
		return holder.fault(file, err)
	}
	return nil
}

func (ck *Checkpoint) baseChanged(format string, args ...any) error {
	adapter := ck.adapterFolder.Name
	return fmt.Errorf("the adapter %s was tuned over %s, whose weights have changed since: %s. Put the old weights "+
		"back, or name a copy of them as base_model_name_or_path in %s, or tune again. To use the adapter over the "+
		`new weights all the same, remove "files" from %s`, adapter, ck.folder.Name, fmt.Sprintf(format, args...),
		path.Join(adapter, AdapterConfigFile), path.Join(adapter, BaseFile))
}
