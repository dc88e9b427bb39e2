package main

import (
	"fmt"
	"strings"
)

// transformKernels emits the kernels that transformGo defines, and the table that lists them.
func (e *emitter) transformKernels() {
	var table strings.Builder
	for _, t := range []struct {
		name   string
		matrix [][]int
	}{
		{"spreadInput", [][]int{{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}},
		{"spreadWeights", [][]int{{1, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 1}}},
		{"spreadOutput", [][]int{{1, 0}, {1, 1}, {1, -1}, {0, -1}}},
		{"foldOutput", [][]int{{1, 1, 1, 0}, {0, 1, -1, -1}}},
		{"foldWeights", [][]int{{1, 1, 1, 0}, {0, 1, -1, 0}, {0, 1, 1, 1}}},
	} {
		fmt.Fprintf(&table, "%s: %s%s,\n", t.name, t.name, e.name)
		e.transform(t.name, t.matrix)
	}
	fmt.Fprintf(e.decls, "\nvar transforms%s = transformKernels{\n%s}\n", e.name, table.String())
}

func (e *emitter) transform(name string, matrix [][]int) {
	e.function(name, "(dst []float32, dstRow, dstCol, dstNext int,\n"+
		"src []float32, srcRow, srcCol, srcNext, count, channels int)")
	local := func(r gpr) mem {
		m := e.AllocLocal(8)
		e.MOVQ(r, m)
		return m
	}
	dst, dstRow, dstNext := local(e.base("dst")), local(e.stride("dstRow")), local(e.stride("dstNext"))
	src, srcRow, srcNext := local(e.base("src")), local(e.stride("srcRow")), local(e.stride("srcNext"))
	columns := func(step gpr) func(row gpr, i int) mem {
		triple := e.GP64()
		e.LEAQ(indexed(step, step, 2), triple)
		return func(row gpr, i int) mem {
			return [...]mem{at(row, 0), indexed(row, step, 1), indexed(row, step, 2), indexed(row, triple, 1)}[i]
		}
	}
	from, to := columns(e.stride("srcCol")), columns(e.stride("dstCol"))
	e.countDown(local(e.integer("count")), 1, func() {
		rows, out := []gpr{e.clone(src)}, e.clone(dst)
		for len(rows) < len(matrix[0]) {
			rows = append(rows, e.clone(rows[len(rows)-1]))
			e.ADDQ(srcRow, rows[len(rows)-1])
		}
		e.countDown(e.integer("channels"), e.lanes, func() {
			line := e.clone(out)
			for _, down := range matrix {
				sums := make([]vec, len(rows))
				for col := range sums {
					sums[col] = e.signedSum(down, func(row int) vec {
						return e.load(from(rows[row], col), nil, e.vec())
					})
				}
				for col, across := range matrix {
					e.store(e.signedSum(across, func(i int) vec { return sums[i] }), nil, to(line, col))
				}
				e.ADDQ(dstRow, line)
			}
			for _, pointer := range append(rows, out) {
				e.ADDQ(imm(e.width()), pointer)
			}
		})
		e.ADDQ(e.clone(srcNext), src)
		e.ADDQ(e.clone(dstNext), dst)
	})
	e.ret()
}

// signedSum adds the terms whose sign is 1, and then takes away those whose sign is -1.
func (e *emitter) signedSum(signs []int, term func(i int) vec) (sum vec) {
	for _, wanted := range []int{1, -1} {
		for i, sign := range signs {
			switch {
			case sign != wanted:
			case sum == nil && sign > 0:
				sum = term(i)
			case sum == nil:
				sum = e.neg(term(i))
			case sign > 0:
				sum = e.add(sum, term(i))
			default:
				sum = e.sub(sum, term(i))
			}
		}
	}
	return sum
}
