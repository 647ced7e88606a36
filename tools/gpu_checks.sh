#!/usr/bin/env bash
# Every check and timing that needs a GPU, in stages, the most informative first.
#
#   tools/gpu_checks.sh [--cpu] [--out DIR] [STAGE...]
#
# Without a STAGE, all run. Each is stopped before 8 minutes, needs no network, and does not stop the next if it fails.
# DIR (by default work_dirs/gpu_checks) keeps each stage's latest output, and DIR/report.md joins them.
# --cpu is a dry run of the stages at a small size on a machine without a GPU.
#
#   op         deformable attention's outputs and gradients
#   models     a prediction and two training steps of each model
#   attention  its times, beside grid_sample, and deformops and mmcv where they are installed
#   steps      the times of the papers' models, for training and prediction
#   tracer     the times of the bundled tracers' prediction
#   memcheck   compute-sanitizer: reads and writes out of bounds, and of memory that was never set
#   racecheck  compute-sanitizer: races and misused barriers
#   commands   the tests of the commands and of the inferencer
#   compile    `steps` with torch.compile
#   learning   short trainings in float32, in bfloat16 and compiled
set -uo pipefail

STAGES=(op models attention steps tracer memcheck racecheck commands compile learning)
STAGE_TIMEOUT_SECONDS=${STAGE_TIMEOUT_SECONDS:-460}
KILL_DELAY_SECONDS=10
NOT_RUN=77   # a stage's status where it cannot run here
TIMED_OUT=124  # that of `timeout`
KILLED=137

stage_op() { python -m pytest -q -m "$MARKER" tests/ops; }
stage_models() { python tools/benchmark.py each_model; }
stage_attention() { benchmark attention -- --shapes "2D small batch" "3D narrow heads"; }
stage_steps() { benchmark steps -- --steps 2 --cfg-options train_dataloader.{batch_size=2,num_workers=1}; }
stage_tracer() { benchmark tracer -- --small --repeats 2; }
stage_memcheck() { sanitize memcheck initcheck; }
stage_racecheck() { sanitize racecheck synccheck; }
# Atomic additions make a GPU's sums nondeterministic, and the tests that are left out here need exact results.
stage_commands() { python -m pytest -q tests/apis tests/cli -k "not two_ranks and not resumed"; }
stage_compile() { require_gpu && python tools/benchmark.py steps --compile --steps 40; }
stage_learning() { require_gpu && python -m pytest -q -m gpu tests/engine; }

# benchmark STAGE -- DRY_RUN_OPTIONS...
benchmark() {
  if [[ $DEVICE == cpu ]]; then python tools/benchmark.py "$1" "${@:3}"; else python tools/benchmark.py "$1"; fi
}

require_gpu() {
  [[ $DEVICE == cuda ]] || { echo "This needs a GPU."; return "$NOT_RUN"; }
}

sanitize() {
  require_gpu || return
  command -v compute-sanitizer || { echo "compute-sanitizer, of the CUDA toolkit, is not on the PATH."; return "$NOT_RUN"; }
  local tool status=0
  for tool in "$@"; do
    # PyTorch's allocator would hide accesses just past a tensor.
    # cuda-bindings asks the driver for functions that it may lack, which would count as API errors.
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$tool" --report-api-errors no --error-exitcode 1 \
      python -m pytest -q -m gpu -k match_grid_sample tests/ops || status=1
  done
  return "$status"
}

describe_machine() {
  python - <<'PYTHON'
import platform, torch, graphdet
device = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
print(f"{device}, CUDA {torch.version.cuda}, PyTorch {torch.__version__}, Python {platform.python_version()},",
      f"graphdet {graphdet.__version__}")
PYTHON
}

run_stage() {
  local stage=$1 started=$SECONDS result
  echo "== $stage"
  { echo "$machine"; timeout --kill-after "$KILL_DELAY_SECONDS" "$STAGE_TIMEOUT_SECONDS" bash -c "stage_$stage" </dev/null; } \
    2>&1 | tee "$out/$stage.log"
  case ${PIPESTATUS[0]} in
    0) result=passed; [[ $DEVICE == cuda ]] || result="passed on the CPU" ;;
    "$NOT_RUN") result="not run" ;;
    "$TIMED_OUT" | "$KILLED") result="FAILED: stopped for time or memory" ;;
    *) result=FAILED ;;
  esac
  echo "| $stage | $result | $((SECONDS - started)) | $(date '+%F %R') |" >"$out/$stage.result"
  [[ $result != FAILED* ]]
}

write_report() {
  local stage
  printf '# GPU checks\n\n| Stage | Result | Seconds | When |\n|---|---|---|---|\n'
  for stage in "${STAGES[@]}"; do
    if [[ -f $out/$stage.result ]]; then cat "$out/$stage.result"; else echo "| $stage | not run | | |"; fi
  done
  for stage in "${STAGES[@]}"; do
    if [[ -f $out/$stage.result ]]; then printf '\n## %s\n\n```\n%s\n```\n' "$stage" "$(cat "$out/$stage.log")"; fi
  done
}

fail() { echo "$1" >&2; exit 2; }

DEVICE=cuda
out=$(dirname "$0")/../work_dirs/gpu_checks
selected=()
while (($#)); do
  case $1 in
    --cpu) DEVICE=cpu ;;
    --out) out=${2:?--out needs a directory}; shift ;;
    -h | --help) sed -n '2,/^set /s/^# \{0,1\}//p' "$0"; exit ;;
    *) [[ " ${STAGES[*]} " == *" $1 "* ]] || fail "'$1' is not a stage; choose from: ${STAGES[*]}"; selected+=("$1") ;;
  esac
  shift
done
((${#selected[@]})) || selected=("${STAGES[@]}")

if [[ $DEVICE == cpu ]]; then
  export CUDA_VISIBLE_DEVICES=""
  MARKER="not gpu"
else
  # Without this, the tests would be skipped and pass.
  python -c "import torch; assert torch.cuda.is_available()" 2>/dev/null ||
    fail "PyTorch finds no CUDA device. For a dry run without one, give --cpu."
  MARKER=gpu
fi
mkdir -p "$out" && out=$(cd "$out" && pwd) && cd "$(dirname "$0")/.." || exit 2
export DEVICE MARKER NOT_RUN HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1 PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}
export -f benchmark require_gpu sanitize "${STAGES[@]/#/stage_}"
machine=$(describe_machine)

status=0
for stage in "${selected[@]}"; do
  run_stage "$stage" || status=1
  write_report >"$out/report.md"  # after each, so that a run that is cut short leaves one too
done
sed '/^## /,$d' "$out/report.md"
echo "The report is $out/report.md"
exit "$status"
