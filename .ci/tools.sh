# shellcheck shell=bash
# Installs what the checks need, once, outside the repository. Source it from bash.
# It puts golangci-lint on PATH and defines a function use_NAME for each other program.
# KILN_CI_TOOLS names the folder for the installs.

kiln_tools=${KILN_CI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/kiln-ci}

# conda_prefix NAME PACKAGE... prints a prefix that holds exactly these conda-forge packages.
# Dependencies are left out unless conda_deps is set: the header packages would pull in a gigabyte of libraries.
conda_prefix() {
	local prefix alone=--no-deps
	[[ -z ${conda_deps:-} ]] || alone=
	prefix=$kiln_tools/$1-$(cksum <<<"$*" | cut -d' ' -f1)
	shift
	if [[ ! -e $prefix/.complete ]]; then
		if ! command -v micromamba >/dev/null; then
			echo "micromamba is needed to install $*" >&2
			return 1
		fi
		rm -rf "$prefix"
		micromamba create --quiet --yes ${alone:+"$alone"} --override-channels -c conda-forge -p "$prefix" "$@" >&2 || return
		touch "$prefix/.complete"
	fi
	echo "$prefix"
}

# use_kaldi puts Kaldi's own tools, which the tests compare kiln's with, at the end of PATH.
use_kaldi() {
	local prefix
	prefix=$(conda_prefix kaldi 'kaldi=5.5.1172=cpu*' openfst=1.8.4 libopenblas=0.3.34 'libblas=*=*openblas' \
		'libcblas=*=*openblas' 'liblapack=*=*openblas' 'liblapacke=*=*openblas' libgfortran5 libstdcxx libgcc libgomp) || return
	PATH=$PATH:$prefix/bin
}

# use_onnxruntime names a Python that has ONNX Runtime, which the tests run kiln's exports on.
use_onnxruntime() {
	local prefix
	prefix=$(conda_prefix onnxruntime 'onnxruntime=1.24.2=py312*cpu' python=3.12 'numpy=2.5.4=py312*' libopenblas=0.3.34 \
		'libblas=*=*openblas' 'libcblas=*=*openblas' 'liblapack=*=*openblas' libgfortran5 libstdcxx libgcc libgomp) || return
	export KILN_ONNXRUNTIME=$prefix/bin/python
}

# use_onnx_suite names the folder of ONNX's own test cases, which come with its Python package.
use_onnx_suite() {
	local prefix
	prefix=$(conda_prefix onnx 'onnx=1.21.0=py312*') || return
	export KILN_ONNX_SUITE=$prefix/lib/python3.12/site-packages/onnx/backend/test/data
}

# use_transformers names a Python that has Hugging Face's libraries, which the tests compare kiln with. It also has
# ruff and mypy, as "$KILN_TRANSFORMERS" -m ruff. The packages come from PyPI, in the versions of transformers.txt,
# but for PyTorch: there it would bring gigabytes of CUDA.
use_transformers() {
	local python pins prefix
	python=$(conda_deps=1 conda_prefix torch python=3.12 'pytorch=2.13.0=cpu_generic*') || return
	pins=$(dirname "${BASH_SOURCE[0]}")/transformers.txt
	prefix=$kiln_tools/transformers-$(cksum <"$pins" | cut -d' ' -f1)
	if [[ ! -e $prefix/.complete ]]; then
		"$python/bin/python" -m venv --clear --system-site-packages "$prefix" || return
		"$prefix/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-deps -r "$pins" >&2 || return
		touch "$prefix/.complete"
	fi
	export KILN_TRANSFORMERS=$prefix/bin/python
}

# use_tensorboard puts TensorBoard on PATH. It still needs the pkg_resources of older setuptools.
use_tensorboard() {
	local prefix
	prefix=$(conda_deps=1 conda_prefix tensorboard tensorboard=2.20.0 python=3.11 'setuptools<81') || return
	PATH=$PATH:$prefix/bin
}

# use_debian PACKAGE... installs those that are missing.
use_debian() {
	if ! dpkg -s "$@" >/dev/null 2>&1; then
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
	fi
}

# use_cuda 12.0|12|13 points the tests at that CUDA version's NVRTC and headers. Neither needs a GPU.
# 12.0, the oldest that kiln supports, is NVRTC alone.
use_cuda() {
	local prefix
	case $1 in
	12.0)
		prefix=$(conda_prefix nvrtc12.0 cuda-nvrtc=12.0.76) || return
		export KILN_CUDA_PATH=$prefix/lib
		return
		;;
	12)
		prefix=$(conda_prefix cuda12 cuda-nvrtc=12.6.85 cuda-nvrtc-dev=12.6.85 cuda-cudart-dev_linux-64=12.6.77 \
			cuda-crt-dev_linux-64=12.6.85 cuda-cccl_linux-64=12.6.77 libcublas-dev=12.6.4.1 \
			libcudnn-dev=9.10.2.21 libcurand-dev=10.3.7.77 cuda-nvml-dev=12.6.77) || return
		;;
	13)
		prefix=$(conda_prefix cuda13 cuda-nvrtc=13.1.115 cuda-nvrtc-dev=13.1.115 cuda-cudart-dev_linux-64=13.1.80 \
			cuda-crt-dev_linux-64=13.1.115 cuda-cccl_linux-64=13.1.115 libcublas-dev=13.2.1.1 \
			libcudnn-dev=9.17.0.29 libcurand-dev=10.4.1.81 cuda-nvml-dev=13.1.115) || return
		;;
	*)
		echo "use_cuda takes 12.0, 12 or 13" >&2
		return 2
		;;
	esac
	export KILN_CUDA_PATH=$prefix/lib
	export KILN_CUDA_INCLUDE=$prefix/targets/x86_64-linux/include:$prefix/include
}

command -v g++ >/dev/null || use_debian g++ || return

kiln_lint=$(conda_prefix lint golangci-lint=2.12.2) || return
PATH=$kiln_lint/bin:$PATH
