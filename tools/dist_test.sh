#!/usr/bin/env bash
# Usage: tools/dist_test.sh CONFIG CHECKPOINT N [options of test.py], for N processes. NNODES, NODE_RANK, MASTER_ADDR and PORT span machines.
set -euo pipefail
exec python -m torch.distributed.run --nnodes="${NNODES:-1}" --node-rank="${NODE_RANK:-0}" \
  --master-addr="${MASTER_ADDR:-127.0.0.1}" --master-port="${PORT:-29500}" --nproc-per-node="${3:?give CONFIG CHECKPOINT N}" \
  "$(dirname "$0")/test.py" "${@:1:2}" --launcher pytorch "${@:4}"
