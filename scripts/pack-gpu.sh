#!/usr/bin/env bash
# Packs the tests and the benchmark into build/gpu.tar.xz, for a Linux GPU machine that has no Go.
#
#   scripts/pack-gpu.sh [PACKAGE...]    the tests of these packages, such as ./cuda; by default as many as fit
#
# RACE_PACKAGES names packages whose tests are also packed with the race detector.
# The outside test data comes from KILN_SHARED, or else the folder "shared" beside the module.
# ONNX's own cases go with the tests of ./onnx, from KILN_ONNX_SUITE, which use_onnx_suite in .ci/tools.sh sets.
# On the GPU machine:
#
#   tar xf gpu.tar.xz && gpu/run.sh test && gpu/run.sh bench
set -euo pipefail
cd "$(dirname "$0")/.."

limit_mib=56 # so that it travels with the source in 64
shared=${KILN_SHARED:-../shared}
onnx_suite=${KILN_ONNX_SUITE:-}
module=$(go list -m)
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
pack=$work/gpu

export GOOS=linux CGO_ENABLED=0
flags=(-trimpath -ldflags=-s)

# pack_tests SUFFIX FLAG PACKAGE... builds tests/DIR/testSUFFIX for each package, beside its testdata.
pack_tests() {
	local suffix=$1 flag=$2 packages package dir
	shift 2
	packages=$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' "$@")
	for package in $packages; do
		dir=.${package#"$module"}
		mkdir -p "$pack/tests/$dir"
		if [[ -d $dir/testdata && ! -d $pack/tests/$dir/testdata ]]; then
			cp -RL "$dir/testdata" "$pack/tests/$dir/"
		fi
		printf '%s\0' -o "$pack/tests/$dir/test$suffix.bin" "$package"
	done | xargs -0 -r -n 3 -P "$(getconf _NPROCESSORS_ONLN)" go test -c -vet=off "$flag" "${flags[@]}"
}

mkdir -p "$pack/bin" "$pack/tests" "$pack/shared" build
install -m 755 scripts/run-gpu.sh "$pack/run.sh"
install -m 644 scripts/peer_scaled.py "$pack/"

go build "${flags[@]}" -o "$pack/bin/" ./cmd/kiln

(($#)) || set -- . ./cuda ./dist ./nn/... ./onnx ./optim ./pretrained ./train \
	./internal/{backend/conformance,bench,cli,generate,speech}
pack_tests "" -race=false "$@"
if [[ -n ${RACE_PACKAGES:-} ]]; then
	read -ra racing <<<"${RACE_PACKAGES//,/ }"
	CGO_ENABLED=1 pack_tests -race -race "${racing[@]}"
fi

for part in bench data faults oracle; do
	[[ ! -d $shared/$part ]] || cp -RL "$shared/$part" "$pack/shared/"
done
if [[ -d $pack/tests/onnx && -d $onnx_suite ]]; then
	mkdir "$pack/onnx-suite"
	cp -RL "$onnx_suite"/{node,pytorch-converted,pytorch-operator} "$pack/onnx-suite/"
fi
chmod -R u+w "$pack"

# The binaries repeat one another, so a long window matters more than a thorough search.
tar -C "$work" --sort=name -cf - gpu |
	xz -T0 --block-size=320MiB --lzma2=preset=2,dict=64MiB,mf=hc4,depth=24,nice=273 >"$work/gpu.tar.xz"

size=$(wc -c <"$work/gpu.tar.xz")
if ((size >= limit_mib << 20)); then
	echo "the pack is $((size >> 20)) MiB, over the limit of $limit_mib: name fewer packages" >&2
	exit 1
fi
mv "$work/gpu.tar.xz" build/
echo "build/gpu.tar.xz: $((size >> 20)) MiB, $(find "$pack/tests" -name 'test*.bin' -perm -u+x | wc -l) test binaries, $SECONDS s"
