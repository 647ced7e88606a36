import csv
import json
import shutil
from dataclasses import replace

import pytest

from graphdet.cli import main
from graphdet.engine.comparison import trials
from graphdet.engine.comparison.report import format_markdown_table
from graphdet.io import read_graph, read_image, write_graph
from helpers import TINY_CONFIGS, TINY_TRACER_CONFIGS

# One training step is enough to tell the runs of `compare` apart.
ONE_STEP_OPTIONS = [*TINY_CONFIGS[2][1], "train_dataloader.sampler.num_samples=2"]


@pytest.fixture
def commands(monkeypatch, capsys):
    """The list of commands that `compare` has run. They run in this process."""
    recorded = []

    def run_in_process(arguments, log, threads):
        recorded.append(list(map(str, arguments)))
        assert main(recorded[-1]) == 0
        return capsys.readouterr().out

    monkeypatch.setattr(trials, "_run_graphdet", run_in_process)
    return recorded


def parse_table_rows(printed):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in printed.splitlines() if line[:1] == "|"][2:]


@pytest.mark.slow
def test_a_curve_is_printed_saved_and_resumed(cli, commands, datasets, tmp_path):
    directories = [datasets["vessels-2d"], "--source-root", datasets["roads"], "--work-dir", tmp_path]
    options = ["--max-images", "0,1", "--seeds", 1, "--jobs", 1, "--alpha", 0.5, "--cfg-options", *ONE_STEP_OPTIONS]
    options += ["fine_tuning.train_cfg.max_epochs=1"]
    printed = cli("compare", *directories, *options)
    rows = parse_table_rows(printed)
    adaptations = ["adaptation, alpha 0.5", "adaptation-unlabelled, alpha 0.5"]
    assert [row[1] for row in rows if row[0] == "none"] == ["supervised", *adaptations]
    assert [row[1] for row in rows if row[0] == "1 image"] == [
        "none",
        "none-longer",
        "moco",
        "supervised",
        *adaptations,
    ]
    (scores,) = tmp_path.glob("vessels-2d/test-moco-*/scores.json")
    assert rows[5][3] == f"{json.loads(scores.read_text())['node_map']:.3f}"
    with open(tmp_path / "vessels-2d-compact-test.csv", newline="") as file:
        assert [f"{float(row['node_map']):.3f}" for row in csv.DictReader(file)] == [row[3] for row in rows]
    assert read_image(tmp_path / "vessels-2d-compact-test.png").shape[1] > 900

    trainings = [command for command in commands if command[0] == "train"]
    unlimited = [command[1] for command in trainings if "train_dataloader.dataset.max_images=1" not in command]
    assert [name.split("_")[0] for name in unlimited] == ["pretrain-supervised", "pretrain-adaptation", "pretrain-moco"]
    assert "train_dataloader.dataset.labelled=False" in trainings[1]
    assert str(directories[0]) not in trainings[0]

    commands.clear()
    assert cli("compare", *directories, *options) == printed
    assert not commands


@pytest.mark.slow
def test_an_option_of_one_stage_affects_neither_the_control_nor_the_other_stage(cli, commands, datasets, tmp_path):
    directories = [datasets["vessels-2d"], "--source-root", datasets["roads"], "--work-dir", tmp_path]
    options = ["--strategies", "none", "supervised", "--seeds", 1, "--jobs", 1, "--cfg-options", *ONE_STEP_OPTIONS]
    options += ["fine_tuning.train_cfg.max_epochs=1"]
    cli("compare", *directories, *options)

    commands.clear()
    cli("compare", *directories, *options, "pretraining.train_dataloader.dataset.generated=roads")
    assert [command[0] for command in commands] == ["train", "train", "test"]
    assert "--source-root" in commands[0]
    assert "--fine-tune" in commands[1]

    commands.clear()
    cli("compare", *directories, *options, "fine_tuning.optim_wrapper.optimizer.lr=0.0005")
    assert [command[0] for command in commands] == ["train", "test"]
    assert "--fine-tune" in commands[0]


def test_the_table_has_gains_only_beside_the_control(tmp_path):
    def make_table(**edge_maps):
        trial = trials.Trial(tmp_path, None, "none", "1 image", seed=0, pretrain_epochs=1, epochs=1)
        results = {replace(trial, strategy_name=name): {"edge_map": score} for name, score in edge_maps.items()}
        return parse_table_rows(format_markdown_table(results))

    assert make_table(supervised=0.3) == [["1 image", "supervised", "1", "0.000", "0.300", "0.000"]]
    assert [row[-1] for row in make_table(supervised=0.3, **{"none-longer": 0.2})] == ["1.50x", "1.00x"]


@pytest.mark.slow
def test_corrected_labels_are_learned_again(cli, commands, datasets, tmp_path):
    target = shutil.copytree(datasets["vessels-2d"], tmp_path / "mine")
    options = ["--strategies", "none", "--seeds", 1, "--jobs", 1, "--cfg-options", *ONE_STEP_OPTIONS]
    for split, expected in [("test", ["train", "test"]), ("test", ["test"]), ("train", ["train", "test"])]:
        label = target / split / "graphs" / f"{split}_000.json"
        graph = read_graph(label)
        write_graph(graph.select_edges(slice(1, None)), label)
        commands.clear()
        cli("compare", target, "--work-dir", tmp_path / "runs", *options)
        assert [command[0] for command in commands] == expected


@pytest.mark.slow
def test_the_tracer_starts_from_its_bundled_model_or_from_scratch(cli, commands, datasets, tmp_path):
    short_run_options = [
        option for option in TINY_TRACER_CONFIGS[2][1] if not option.startswith(("load_from", "model."))
    ]
    options = ["--model", "tracer", "--max-images", "0,1", "--seeds", 1, "--jobs", 1, "--work-dir", tmp_path]
    strategies = ["--strategies", "none", "bundled", "moco"]
    rows = parse_table_rows(
        cli("compare", datasets["vessels-2d"], *options, *strategies, "--cfg-options", *short_run_options)
    )
    assert [row[:2] for row in rows] == [["none", "bundled"], ["1 image", "none"], ["1 image", "bundled"]]
    without_labels, from_scratch, fine_tuned = (float(row[5]) for row in rows)
    assert min(without_labels, fine_tuned) > 0.6 > from_scratch


def test_points_of_a_curve_must_pair_up(cli_error, datasets):
    assert "one number, or 3" in cli_error("compare", datasets["roads"], "--max-images", "1,2,3", "--seeds", "2,1")


@pytest.mark.slow
def test_a_failing_trial_names_its_cause(cli_error, datasets, tmp_path):
    directories = [datasets["vessels-2d"], "--source-root", datasets["roads"], "--work-dir", tmp_path]
    message = cli_error("compare", *directories, "--strategies", "none", "--seeds", 1, "--cfg-options", "model.refin=1")
    assert "log.txt" in message
    assert "Did you mean 'refine'?" in message
