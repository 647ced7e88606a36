import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from forked import run_two_ranks
from mmengine.registry import init_default_scope

from graphdet.graph import Graph
from graphdet.models.pretraining import DomainAdaptation
from graphdet.utils.distributed import leave_group
from helpers import SHORT_RUN_OPTIONS, build_tiny_detector, find_free_port, make_graph_batch, make_random_graph

SIZE = (32, 48)
PARTITIONS = [([0, 1], [2, 3]), ([0, 3], [2, 1])]  # each gives the sample indices of both ranks


def compute_gradients(samples, wrap=lambda model: model):
    """Return the gradients of one domain adaptation step on some of four samples. The last two have no edge."""
    torch.manual_seed(0)
    graphs = [
        make_random_graph(0, SIZE),
        make_random_graph(1, SIZE, 5, 3),
        Graph.empty(2),
        make_random_graph(2, SIZE, 1, 0),
    ]
    noise = torch.randn(4, 1, *SIZE) / 10
    model = DomainAdaptation(
        build_tiny_detector(2), hidden_dims=(8,)
    ).eval()  # freezes batch norm, and turns dropout off
    batch = make_graph_batch(
        [graphs[index] for index in samples], SIZE, is_target=[index % 2 == 1 for index in samples]
    )
    batch["inputs"] += noise[samples]
    wrapped = wrap(model)
    model.parse_losses(wrapped(**batch, mode="loss"))[0].backward()
    return {name: weight.grad for name, weight in model.named_parameters()}


def save_rank_gradients(output_directory):
    init_default_scope("graphdet")
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    results = [
        compute_gradients(partition[rank], torch.nn.parallel.DistributedDataParallel) for partition in PARTITIONS
    ]
    torch.save(results, Path(output_directory, f"{rank}.pth"))
    leave_group()


@pytest.mark.slow
def test_two_ranks_have_the_gradients_of_one_process(tmp_path):
    run_two_ranks(__file__, tmp_path)
    expected = compute_gradients([0, 1, 2, 3])
    torch.testing.assert_close(torch.load(tmp_path / "1.pth"), [expected] * len(PARTITIONS), atol=1e-4, rtol=1e-4)


# Starts the tasks on this machine, with the variables that Slurm sets.
FAKE_SRUN = """#!/usr/bin/env bash
echo "$@" >"$(dirname "$0")/arguments"
while [[ $1 == --* ]]; do shift; done
export SLURM_NTASKS=2 SLURM_NODELIST=here
SLURM_PROCID=1 SLURM_LOCALID=1 "$@" &
SLURM_PROCID=0 SLURM_LOCALID=0 "$@" && wait $!
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
def test_slurm_tasks_train_a_tracer_together(datasets, tmp_path):
    for name, script in {"srun": FAKE_SRUN, "scontrol": "#!/bin/sh\necho 127.0.0.1\n"}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    job = dict(PATH=path, TASKS="2", GPUS_PER_NODE="0", MASTER_PORT=str(find_free_port()), CUDA_VISIBLE_DEVICES="")
    command = ["bash", Path(__file__).parents[2] / "tools/slurm_train.sh", "cpu", "job", "tracer_unet_1xb8-10e_2d"]
    command += [
        "--data-root",
        datasets["vessels-2d"],
        "--work-dir",
        tmp_path / "run",
        "--cfg-options",
        *SHORT_RUN_OPTIONS,
    ]
    command += ["model.patch_size=32,48", "train_dataloader.sampler.num_samples=12"]
    result = subprocess.run(command, env=os.environ | job | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "--partition=cpu --job-name=job --ntasks=2" in (tmp_path / "arguments").read_text()
    assert torch.load(tmp_path / "run/epoch_1.pth")["meta"]["iter"] == 3  # 12 samples, 2 ranks, batches of 2


if __name__ == "__main__":
    save_rank_gradients(sys.argv[1])
