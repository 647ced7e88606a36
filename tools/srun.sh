#!/usr/bin/env bash
# The common part of slurm_train.sh and slurm_test.sh. Usage: srun.sh COMMAND PARTITION JOB_NAME [options of the command]
set -euo pipefail
tasks=${TASKS:-8}
per_node=${TASKS_PER_NODE:-$((tasks < 8 ? tasks : 8))}
gpus=${GPUS_PER_NODE:-$per_node}
read -ra extra_args <<<"${SRUN_ARGS:-}"
[ "$gpus" = 0 ] || extra_args+=("--gres=gpu:$gpus")
exec srun --partition="${2:?give PARTITION JOB_NAME CONFIG}" --job-name="${3:?give PARTITION JOB_NAME CONFIG}" \
  --ntasks="$tasks" --ntasks-per-node="$per_node" --cpus-per-task="${CPUS_PER_TASK:-5}" --kill-on-bad-exit=1 \
  "${extra_args[@]}" python -u "$(dirname "$0")/$1.py" --launcher slurm "${@:4}"
