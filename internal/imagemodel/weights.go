package imagemodel

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/safetensors"
)

// ReadWeights calls read with the file of weights, and names that in any error.
func (m *Model) ReadWeights(read func(io.Reader) error) error {
	return fault(m.folder, weightsFile, m.withWeights(read))
}

func (m *Model) withWeights(read func(io.Reader) error) error {
	file, err := m.folder.FS.Open(weightsFile)
	if err != nil {
		return err
	}
	defer file.Close()
	return read(file)
}

// readHeader finds the classes, and refuses a tensor that has no place in the network, since that marks a variant.
func (m *Model) readHeader() error {
	classes := 0
	m.tensors = map[string]bool{}
	err := m.withWeights(func(r io.Reader) error {
		file, err := safetensors.NewReader(r)
		if err != nil {
			return err
		}
		for _, t := range file.Tensors {
			m.tensors[t.Name] = true
			if strings.TrimPrefix(t.Name, m.prefix) == m.head+"weight" && len(t.Shape) == 2 {
				classes = t.Shape[0]
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	known := m.byFileName(kiln.Vars(m.Architecture.New(m.Shape, 2)))
	for _, name := range slices.Sorted(maps.Keys(m.tensors)) {
		unused := strings.HasPrefix(strings.TrimPrefix(name, m.prefix), "pooler.") // by transformers' classifier too
		if known[name] == nil && !unused {
			return fmt.Errorf("its tensor %q is no part of a plain %s, so this variant is not supported", name, m.Name)
		}
	}
	return m.nameClasses(classes)
}

func (m *Model) nameClasses(count int) error {
	const maxClasses = 100_000
	if m.headSize != nil && *m.headSize != count {
		return fmt.Errorf("its head has %d classes, and the num_classes in %s is %d", count, configFile, *m.headSize)
	}
	if m.NoClasses == nil && (count < 2 || count > maxClasses) {
		m.NoClasses = errors.New("it has no head that tells from 2 to 100,000 classes apart")
	}
	switch {
	case m.NoClasses != nil:
		m.Classes = nil
	case len(m.Classes) == 0:
		for i := range count {
			m.Classes = append(m.Classes, strconv.Itoa(i))
		}
	case len(m.Classes) != count:
		return fmt.Errorf("its head has %d classes, and %s names %d", count, configFile, len(m.Classes))
	}
	taken := map[string]bool{}
	for i := range m.Classes { // ImageNet has two classes called "crane"
		for taken[m.Classes[i]] {
			m.Classes[i] += fmt.Sprintf(" (%d)", i)
		}
		taken[m.Classes[i]] = true
	}
	return nil
}

// byFileName returns a network's variables under the names that the file has for them.
func (m *Model) byFileName(vars *kiln.VarSet) map[string]*kiln.Var {
	renamer, named := strings.NewReplacer(), map[string]*kiln.Var{}
	if m.renames != nil {
		renamer = strings.NewReplacer(m.renames()...)
	}
	for name, v := range vars.All() {
		name = renamer.Replace(name)
		if m.tensors[m.prefix+name] {
			name = m.prefix + name
		}
		if m.tensors[name] || !strings.HasSuffix(name, ".num_batches_tracked") { // which changes no result
			named[name] = v
		}
	}
	return named
}

// Load sets some or all of the variables of a network that [Architecture.New] made.
func (m *Model) Load(eng *kiln.Engine, vars *kiln.VarSet) error {
	return m.ReadWeights(func(r io.Reader) error {
		return eng.Load(r, kiln.Vars(m.byFileName(vars)), kiln.AllowExtra())
	})
}
