#!/usr/bin/env bash
# The run.sh of the pack that pack-gpu.sh makes.
set -euo pipefail

usage() {
	cat >&2 <<'END'
usage: run.sh test [-o DIR] [-j JOBS] [PACKAGE...] [-- TEST_FLAG...]
       run.sh bench [-o DIR] [-d DEVICE] [-k] [-p] [-s SCALE] [CASE...]

test   runs the packed tests, JOBS packages at a time (default: one a core). A PACKAGE is a folder of
       the module: ".", "cuda", "internal/nv/...". A TEST_FLAG is such as -test.run=Gemm.
bench  times kiln, then PyTorch on the same cases, and prints the ratios. DEVICE is cuda or cpu.
       A CASE is such as llama:bf16, or a set: classic (the default) or modern. PyTorch holds all its
       cases on the GPU at once, so give one set at a time.
       -k  times kiln alone
       -p  writes the time of each case's kernels to profile.txt
       -s  multiplies each batch by SCALE, such as 0.5 or 2, in both programs

Logs and results go to DIR (default: logs). The command is in bin/.
END
	exit 2
}

pack=$(cd "$(dirname "$0")" && pwd)
export KILN_SHARED=$pack/shared KILN_ONNX_SUITE=$pack/onnx-suite KILN_REQUIRE=${KILN_REQUIRE-gpu,shared,nvrtc}

# binaries PACKAGE... prints the test binaries of these packages, relative to tests/.
binaries() {
	local package found
	for package in "${@:-...}"; do
		package=${package#./}
		case $package in
		...) found=$(find . -name testdata -prune -o -name 'test*.bin' -print) ;;
		*/...) found=$(find "./${package%/...}" -name testdata -prune -o -name 'test*.bin' -print) ;;
		. | "") found=$(find . -maxdepth 1 -name 'test*.bin') ;;
		*) found=$(find "./${package%/}" -maxdepth 1 -name 'test*.bin') ;;
		esac 2>/dev/null || true
		if [[ -z $found ]]; then
			echo "the pack has no tests for $package" >&2
			return 1
		fi
		echo "$found"
	done | sort -u
}

# log_of BINARY prints the path of its log: ./internal/compiler/ir/test-race.bin has internal-ir-race.log.
log_of() {
	local name=${1#./}
	[[ $name == */* ]] || name=kiln/$name
	name=${name%/*}${name##*/test}
	name=${name%.bin}
	echo "$logs/${name//\//-}.log"
}

# run_one BINARY runs it in its own folder, and ends its log with the exit status.
run_one() {
	local began=$SECONDS status=0
	cd "${1%/*}"
	"./${1##*/}" -test.v -test.timeout=8m "${test_flags[@]}" >"$(log_of "$1")" 2>&1 </dev/null || status=$?
	printf '\nexit %d after %d s\n' "$status" $((SECONDS - began)) >>"$(log_of "$1")"
}

# explain VERDICT LIMIT LOG prints up to LIMIT tests with that verdict, each with the start of its output.
explain() {
	awk -v verdict="$1:" -v limit="$2" '
		$1 == "===" { test = $3; next }
		$1 == "---" {
			if ($2 == verdict && said[$3] != "" && shown++ < limit) printf "  %s %s\n%s", verdict, $3, said[$3]
			next
		}
		/^    / && lines[test]++ < 4 { said[test] = said[test] substr($0, 1, 240) "\n" }
	' "$3"
}

run_tests() {
	local list binary log status seconds passes failures skips passed=0 failed=0 skipped=0 broken=0
	cd "$pack/tests"
	list=$(binaries "$@")
	for binary in $list; do
		while (($(jobs -rp | wc -l) >= parallel)); do wait -n || true; done
		run_one "$binary" &
	done
	wait
	for binary in $list; do
		log=$(log_of "$binary")
		passes=$(grep -c '^ *--- PASS' "$log" || true)
		failures=$(grep -c '^ *--- FAIL' "$log" || true)
		skips=$(grep -c '^ *--- SKIP' "$log" || true)
		read -r _ status _ seconds _ < <(tail -n 1 "$log")
		printf '%-4s %-32s %5d passed %4d failed %4d skipped %4d s\n' "$( ((status)) && echo FAIL || echo ok)" \
			"$(basename "$log" .log)" "$passes" "$failures" "$skips" "$seconds"
		explain FAIL 5 "$log"
		explain SKIP 3 "$log"
		if ((status)); then
			broken=1
			failures=$((failures ? failures : 1))
			grep -m 1 -A 10 -E '^(panic:|fatal error:|SIG[A-Z]+:|WARNING: DATA RACE|flag provided)' "$log" | cut -c 1-240 || true
		fi
		passed=$((passed + passes)) failed=$((failed + failures)) skipped=$((skipped + skips))
	done
	echo "logs are in $logs"
	echo "$passed passed, $failed failed, $skipped skipped"
	return "$broken"
}

# time_kiln ARGUMENT... writes kiln.json.
time_kiln() {
	"$pack/bin/kiln" bench --device "$device" --scale "$scale" --json "$@" >"$logs/kiln.json"
}

# profile_kiln CASE... is time_kiln, and also writes profile.txt, in which each case's line stands above its table.
profile_kiln() {
	traces=$(mktemp -d)
	trap 'rm -rf "$traces"' EXIT
	time_kiln --profile "$traces/trace.json" "$@" 2>&1 | awk -v file="$logs/profile.txt" '
		/^device / { print; fflush(); next }
		/ first step / { print; fflush(); print $0 "\n" table >file; fflush(file); table = ""; next }
		{ table = table $0 "\n" }
		END { printf "%s", table }
	' >&2
}

# run_bench runs one program after the other, so that each has the device to itself.
run_bench() {
	local cases peer=$KILN_SHARED/bench/peer_torch.py
	if ((profile)); then profile_kiln "$@"; else time_kiln "$@"; fi
	((with_peer)) || return 0
	[[ $scale == 1 ]] || peer=$pack/peer_scaled.py
	cases=$(python3 -c 'import json, sys; print(*json.load(sys.stdin)["cases"])' <"$logs/kiln.json")
	# shellcheck disable=SC2086 # One word a case.
	BATCH_SCALE=$scale PYTHONPATH=$KILN_SHARED/bench${PYTHONPATH:+:$PYTHONPATH} \
		python3 "$peer" --device "$device" --json "$logs/peer.json" $cases
	python3 "$KILN_SHARED/bench/compare.py" "$logs/peer.json" "$logs/kiln.json"
}

action=${1:-}
[[ $action == test || $action == bench ]] || usage
shift
logs=logs parallel=$(nproc) device=cuda scale=1 with_peer=1 profile=0 names=() test_flags=()
while (($#)); do
	case $1 in
	-o | -j | -d | -s)
		(($# >= 2)) || usage
		case $1 in
		-o) logs=$2 ;;
		-j) parallel=$2 ;;
		-d) device=$2 ;;
		-s) scale=$2 ;;
		esac
		shift
		;;
	-k) with_peer=0 ;;
	-p) profile=1 ;;
	--)
		test_flags=("${@:2}")
		break
		;;
	-*) usage ;;
	*) names+=("$1") ;;
	esac
	shift
done
[[ $parallel =~ ^[1-9][0-9]*$ ]] || usage
[[ $action == bench || "$scale $with_peer $profile" == "1 1 0" ]] || usage
mkdir -p "$logs"
logs=$(cd "$logs" && pwd)

case $action in
test) run_tests "${names[@]}" ;;
bench) run_bench "${names[@]}" ;;
esac
