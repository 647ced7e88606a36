#!/usr/bin/env bash
# Usage: tools/slurm_test.sh PARTITION JOB_NAME CONFIG CHECKPOINT [options of test.py]
# TASKS (8), TASKS_PER_NODE (8), GPUS_PER_NODE (as many; 0 for none), CPUS_PER_TASK (5) and SRUN_ARGS configure the job.
set -euo pipefail
exec "$(dirname "$0")/srun.sh" test "$@"
