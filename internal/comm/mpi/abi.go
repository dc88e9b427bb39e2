package mpi

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/nv/dynlib"
)

// Op is a reduction.
type Op int

// The reductions.
const (
	Sum Op = iota
	Max
	Min
)

// abi is the handles and constants in which the two families of libraries differ.
type abi struct {
	path                  string
	world, errorsReturn   uintptr
	inPlace, statusIgnore uintptr
	types                 map[ir.DType]uintptr
	ops                   [Min + 1]uintptr
}

func load(openMPI bool) (*abi, error) {
	spec := dynlib.Spec{
		Name: "MPICH", Files: []string{"libmpi.so.12", "libmpich.so.12"},
		InstallHint: "install it with `apt install mpich`",
	}
	if openMPI {
		spec = dynlib.Spec{
			Name: "Open MPI", Files: []string{"libmpi.so.40"},
			InstallHint: "install it with `apt install openmpi-bin`",
		}
	}
	var lib *dynlib.Library
	var err error
	dynlib.KeepSignals(func() { lib, err = dynlib.Open(spec, &procs) })
	if err != nil {
		return nil, err
	}
	if openMPI {
		return openMPIHandles(lib.Path)
	}
	return &abi{
		path: lib.Path, world: 0x44000000, errorsReturn: 0x54000001, inPlace: ^uintptr(0), statusIgnore: 1,
		types: map[ir.DType]uintptr{
			ir.U8: 0x4c00010d, ir.I32: 0x4c000439, ir.I64: 0x4c00083a, ir.F32: 0x4c00040a, ir.F64: 0x4c00080b,
		},
		ops: [...]uintptr{Sum: 0x58000003, Max: 0x58000001, Min: 0x58000002},
	}, nil
}

// openMPIHandles looks up Open MPI's handles, which are the addresses of its variables.
func openMPIHandles(path string) (*abi, error) {
	var errs []error
	at := func(name string) uintptr {
		address, err := variable(path, "ompi_mpi_"+name)
		errs = append(errs, err)
		return address
	}
	handles := &abi{
		path: path, world: at("comm_world"), errorsReturn: at("errors_return"), inPlace: 1, statusIgnore: 0,
		types: map[ir.DType]uintptr{
			ir.U8: at("byte"), ir.I32: at("int32_t"), ir.I64: at("int64_t"), ir.F32: at("float"), ir.F64: at("double"),
		},
		ops: [...]uintptr{Sum: at("op_sum"), Max: at("op_max"), Min: at("op_min")},
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("%s is not Open MPI: %w", path, err)
	}
	return handles, nil
}
