#!/usr/bin/env bash
# Build a wheel of mmcv 2.1.0, with its compiled operators, for the installed torch.
#
#   tools/build_mmcv.sh [OUTPUT_FOLDER]
#   pip uninstall mmcv-lite && pip install OUTPUT_FOLDER/mmcv-*.whl
#
# PYTHON names the interpreter, and MMCV another release, such as onedl-mmcv==2.3.6. CUDA operators
# are built where torch sees a GPU (or with FORCE_CUDA=1), with an nvcc of torch's CUDA version.
set -euo pipefail

python=${PYTHON:-python}
output=${1:-dist}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$python" -m pip install "setuptools>=77,<82"
"$python" -m pip download --no-deps --no-build-isolation --no-binary :all: --dest "$work" \
    "${MMCV:-mmcv==2.1.0}"
source=$work/source
mkdir "$source"
tar -xzf "$work"/*.tar.gz -C "$source" --strip-components=1

# mmcv asks for C++17, which newer torch headers reject. Unasked, torch adds the standard it needs.
sed -i.orig "s/\['-std=c++17'\]/[]/" "$source/setup.py"

# The sixty thin dispatch files spend their time parsing the same torch headers: parse them once.
for file in "$source"/mmcv/ops/csrc/pytorch/*.cpp; do
    if [[ $file != */pybind.cpp ]]; then
        cat "$file" <(echo) >> "$work/dispatch.cpp"
        rm "$file"
    fi
done
mv "$work/dispatch.cpp" "$source/mmcv/ops/csrc/pytorch/"

# Debug information doubles the time and multiplies the size.
CXXFLAGS="-O2 -g0 ${CXXFLAGS:-}" \
    "$python" -m pip wheel --no-deps --no-build-isolation --wheel-dir "$output" "$source"
