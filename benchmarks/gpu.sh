#!/usr/bin/env bash
# The CUDA tests and all GPU timings in one call: bash benchmarks/gpu.sh DATA [DEVICE]
set -u
cd "$(dirname "$0")/.."
device=${2:-cuda}
status=0
python -m pytest -q -n0 tests/test_cuda.py || status=1
python benchmarks/speed.py "$device" "$([ "$device" = cpu ] && echo 20 || echo 1000)" || status=1
efforts=(--method self-trained@instant --method self-trained@quick)
[ "$device" = cpu ] || efforts+=(--method self-trained@standard --method self-trained@best)
python -m gsure_plugins benchmark --data "$1" --device "$device" "${efforts[@]}" -o "$(mktemp -d)/gpu.json" || status=1
python benchmarks/volumes.py quality instant standard || status=1
exit $status
