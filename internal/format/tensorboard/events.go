// Package tensorboard writes series of numbers as an event file that TensorBoard reads.
package tensorboard

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/kiln/kiln/internal/format/atomicfile"
)

// Step holds the values that were measured at one moment.
type Step struct {
	Number  int
	Time    time.Time
	Scalars []Scalar
}

// Scalar is a point of the chart that its tag names.
type Scalar struct {
	Tag   string
	Value float64
}

// An event file's name is a serial number between these.
const prefix, suffix = "events.out.tfevents.", ".kiln"

// Replace makes steps all that TensorBoard shows of what this package has written to dir.
//
// A running TensorBoard keeps a file open, and would not notice another under the same name. So each call writes a
// file with a later name, which starts by voiding all earlier steps, and then removes the older files.
// A folder may have only one writer at a time.
func Replace(dir string, steps []Step) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var older []string
	serial := time.Now().UnixMicro()
	for _, entry := range entries {
		digits := strings.TrimSuffix(strings.TrimPrefix(entry.Name(), prefix), suffix)
		if n, err := strconv.ParseInt(digits, 10, 63); err == nil && entry.Name() == fileName(n) {
			older, serial = append(older, entry.Name()), max(serial, n+1) // the clock may have been set back
		}
	}
	staged := filepath.Join(dir, ".events") // a fixed name, so that what a killed writer left can be found
	atomicfile.Tidy(staged)
	err = atomicfile.Write(staged, atomicfile.Bytes(staged, encode(steps)).Fill)
	if err == nil {
		err = os.Rename(staged, filepath.Join(dir, fileName(serial)))
	}
	if err != nil {
		return err
	}
	for _, name := range older {
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func fileName(serial int64) string { return fmt.Sprintf("%s%016d%s", prefix, serial, suffix) }

// Fields of TensorBoard's messages Event, SessionLog, Summary and Summary.Value.
const (
	eventTime, eventStep, eventFileVersion, eventSummary, eventSessionLog = 1, 2, 3, 5, 7
	sessionStatus, statusStart                                            = 1, 1
	summaryValue                                                          = 1
	valueTag, valueSimple                                                 = 1, 2
)

func encode(steps []Step) []byte {
	if len(steps) == 0 {
		steps = []Step{{Time: time.Now()}}
	}
	start := Step{Time: steps[0].Time}
	file := appendEvent(nil, start, eventFileVersion, []byte("brain.Event:2"))
	file = appendEvent(file, start, eventSessionLog, appendVarint(nil, sessionStatus, statusStart))
	var summary, value []byte
	for _, step := range steps {
		summary = summary[:0]
		for _, s := range step.Scalars {
			value = appendBytes(value[:0], valueTag, []byte(s.Tag))
			value = protowire.AppendTag(value, valueSimple, protowire.Fixed32Type)
			value = protowire.AppendFixed32(value, math.Float32bits(float32(s.Value)))
			summary = appendBytes(summary, summaryValue, value)
		}
		file = appendEvent(file, step, eventSummary, summary)
	}
	return file
}

// appendEvent adds a record: the event's length and then the event, each followed by its checksum.
func appendEvent(file []byte, at Step, field protowire.Number, contents []byte) []byte {
	event := protowire.AppendTag(make([]byte, 0, 32+len(contents)), eventTime, protowire.Fixed64Type)
	event = protowire.AppendFixed64(event, math.Float64bits(float64(at.Time.UnixMicro())/1e6))
	event = appendBytes(appendVarint(event, eventStep, uint64(at.Number)), field, contents)
	return appendChecked(appendChecked(file, binary.LittleEndian.AppendUint64(nil, uint64(len(event)))), event)
}

func appendChecked(file, part []byte) []byte {
	sum := crc32.Checksum(part, crc32.MakeTable(crc32.Castagnoli))
	return binary.LittleEndian.AppendUint32(append(file, part...), (sum>>15|sum<<17)+0xa282ead8) // the format's mask
}

func appendBytes(b []byte, field protowire.Number, contents []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, field, protowire.BytesType), contents)
}

func appendVarint(b []byte, field protowire.Number, n uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), n)
}
