#!/usr/bin/env bash
# Usage: tools/dist_train.sh CONFIG N [options of train.py], for N processes. NNODES, NODE_RANK, MASTER_ADDR and PORT span machines.
set -euo pipefail
exec python -m torch.distributed.run --nnodes="${NNODES:-1}" --node-rank="${NODE_RANK:-0}" \
  --master-addr="${MASTER_ADDR:-127.0.0.1}" --master-port="${PORT:-29500}" --nproc-per-node="${2:?give CONFIG N}" \
  "$(dirname "$0")/train.py" "${@:1:1}" --launcher pytorch "${@:3}"
