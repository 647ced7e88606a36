"""Check the manual's commands, snippets, links and generated pages. Training commands run for one step."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from graphdet.cli import _build_parser
from graphdet.engine import load_config
from graphdet.engine.config import with_strategy
from graphdet.engine.config_checks import check_config
from graphdet.io import write_graph, write_image
from graphdet.synthetic import generate_scene, make_scene

ROOT = Path(__file__).parents[1]
PAGE_DIRECTORIES = ("", "docs/", "configs/*/", "graphdet/weights/", "projects/*/")
PAGES = sorted(str(path.relative_to(ROOT)) for prefix in PAGE_DIRECTORIES for path in ROOT.glob(f"{prefix}*.md"))
# These commands install packages, open a window, need a GPU or an hour, or have tests of their own at a smaller size.
# Those of graphdet are still parsed.
SKIPPED_PREFIXES = (
    *("pip ", "pytest ", "ruff ", "mypy", "mim ", "mkdocs ", ".ci/run"),
    *("tools/gpu_checks.sh", "python tools/benchmark.py ", "python tools/api_reference.py"),
    *("graphdet compare ", "graphdet edit ", "graphdet publish refined-"),
    *("graphdet train pretrain-adaptation_r101", "graphdet train crossdomain_r101"),
    *("graphdet train dense_", "graphdet train refine_"),
)
SHORT_TRAINING_OPTIONS = [
    "log_level=ERROR",
    "train_cfg.max_epochs=1",
    "train_dataloader.batch_size=2",
    "train_dataloader.sampler.num_samples=2",
    "train_dataloader.num_workers=0",
    "train_dataloader.persistent_workers=False",
    "default_hooks.visualization.count=0",
]
SHORT_FINE_TUNING_OPTIONS = [
    "fine_tuning.train_cfg.max_epochs=1",
    "pretraining.train_dataloader.dataset.generated_images=2",
]
# Matches the commands and snippets that run a network or start several processes.
SLOW_CODE = re.compile(r"\b(train|test|demo|predict|evaluate|GraphInferencer|torchrun)\b(?!/)")


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def find_code_blocks(page):
    """Return the language and the code of each executable block."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", read_page(page), re.S | re.M)


def join_code_blocks(page):
    return "".join(code for _, code in find_code_blocks(page))


def split_command(line):
    return shlex.split(re.sub(r"^python tools/(train|test)\.py", r"graphdet \1", line), comments=True)


def write_chase_archive(path):
    """Write an archive of generated images with the file names and pixel types of CHASE_DB1."""
    with zipfile.ZipFile(path, "w") as archive:
        for seed, name in enumerate(["Image_11L", "Image_11R"]):
            scene = make_scene("vessels-2d", seed, (70, 100))
            with archive.open(f"{name}.jpg", "w") as file:
                PIL.Image.fromarray(np.repeat(255 - scene.image.pixels, 3, -1)).save(file, "JPEG")
            for observer in ("1stHO", "2ndHO"):
                with archive.open(f"{name}_{observer}.png", "w") as file:
                    PIL.Image.fromarray(scene.mask).save(file, "PNG")


def write_road_inputs(cli):
    """Write two adjacent GeoTIFF tiles to tiles/, and the dataset city/ that labels them with one GIS layer."""
    rasterio = pytest.importorskip("rasterio")
    size = 128
    image, graph = generate_scene("roads", 0, (size, 2 * size))

    def write_tile(path, first_column, width):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        transform = rasterio.Affine(1, 0, 500_000 + first_column, 0, -1, 5_000_000)
        profile = dict(height=size, width=width, count=3, dtype="uint8", crs="EPSG:32633", transform=transform)
        with rasterio.open(path, "w", "GTiff", **profile) as tile:
            tile.write(np.moveaxis(image.pixels[:, first_column : first_column + width], -1, 0))

    for index, split in enumerate(["train", "val"]):
        write_tile(f"tiles/{index}.tif", index * size, size)
        write_tile(f"city/{split}/images/{index}.tif", index * size, size)
    write_tile("city.tif", 0, 2 * size)
    write_graph(graph, "city.json")
    cli("convert", "city.json", "city/graphs/roads.gpkg", "--image", "city.tif")


@pytest.fixture
def page(request, cli, datasets, tmp_path, monkeypatch):
    """Return the page's path, in a working directory with the inputs that the page uses and does not create."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "projects/example_plugin")
    # Formatting the logged config with yapf would take a third of each short training.
    monkeypatch.setattr("mmengine.config.config.FormatCode", lambda text, **_: (text, False))
    code = join_code_blocks(request.param)
    for name in ("configs", "projects"):
        (tmp_path / name).symlink_to(ROOT / name)
    for name in ("my-data", "vessmap"):
        if f"--out {name}" not in code:
            shutil.copytree(datasets["vessels-2d"], name)
    write_image(generate_scene("vessels-2d", 0, (70, 100))[0], "scan.png")
    shutil.copy(datasets["vessels-2d"] / "test/masks/test_000.png", "mask.png")
    shutil.copy(datasets["vessels-3d"] / "test/images/test_000.nii.gz", "stack.nii.gz")
    if "CHASEDB1.zip" in code:
        write_chase_archive("CHASEDB1.zip")
    if "predict tiles" in code:
        write_road_inputs(cli)
    if "--model run" in code and "--work-dir run" not in code:
        shutil.copytree(request.getfixturevalue("checkpoints")[2].parent, "run")
    if re.search(r"^graphdet evaluate .* out\b", code, re.M):
        cli("predict", "my-data/test/images", "--model", "vessels-2d", "--out", "out", "--no-overlay")
    if "out/scan.json" in code and "predict scan.png" not in code:
        cli("predict", "scan.png", "--model", "vessels-2d", "--out", "out", "--no-overlay")
    return request.param


def get_shortening_arguments(arguments):
    """Return the extra arguments that reduce a graphdet command to a minimal size."""
    match arguments:
        case ["synth", kind, *_]:
            shape = ["32"] * 3 if kind.endswith("3d") else ["130"] * 2
            return ["--train", "2", "--val", "1", "--test", "1", "--shape", *shape]
        case ["demo", *_]:
            return ["--steps", "1"]
        case ["test", *_]:
            return ["--cfg-options", "log_level=ERROR"]
        case ["train", *_] if "--fine-tune" in arguments:
            return ["--cfg-options", *SHORT_TRAINING_OPTIONS, *SHORT_FINE_TUNING_OPTIONS]
        case ["train", *_]:
            return ["--cfg-options", *SHORT_TRAINING_OPTIONS]
    return []


def run_command(line, cli):
    program, *arguments = split_command(line)
    if program == "graphdet":
        cli(*arguments, *get_shortening_arguments(arguments))
    else:
        line = line.replace("torchrun", "python -m torch.distributed.run --standalone --local-addr 127.0.0.1")
        subprocess.run(re.sub(r"^python\b", shlex.quote(sys.executable), line), shell=True, check=True)


def list_commands(code):
    return [line for line in code.splitlines() if split_command(line)]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] if SLOW_CODE.search(join_code_blocks(page)) else [])
        for page in PAGES
        if find_code_blocks(page)
    ],
    indirect=True,
)
def test_commands_and_snippets_run(page, cli):
    for index, (language, code) in enumerate(find_code_blocks(page)):
        if language == "sh":
            for line in list_commands(code):
                if not line.startswith(SKIPPED_PREFIXES):
                    run_command(line, cli)
        elif code.startswith("_base_"):
            config_path = Path(f"config{index}.py")
            config_path.write_text(code)
            check_config(with_strategy(load_config(str(config_path), {"data_root": "my-data"})), ["val"])
        else:
            exec(code, {})


@pytest.mark.parametrize("page_path", PAGES)
def test_documented_commands_parse(page_path):
    shell_code = "".join(code for language, code in find_code_blocks(page_path) if language == "sh")
    for program, *arguments in map(split_command, list_commands(shell_code)):
        if program == "graphdet":
            _build_parser(arguments[:1]).parse_args(arguments)


@pytest.mark.parametrize("name", ["api.md", "commands.md"])
def test_generated_pages_are_current_at_any_terminal_width(name, monkeypatch):
    render_page = runpy.run_path(str(ROOT / "tools/api_reference.py"))["PAGES"][name]
    for column_count in ("40", "200"):
        monkeypatch.setenv("COLUMNS", column_count)
        assert render_page() == read_page(f"docs/{name}"), "run python tools/api_reference.py"


@pytest.mark.slow
def test_the_notebook_runs_and_displays_graphs_and_tables(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    namespace, displayed = {}, []
    for cell in json.loads(read_page("docs/tour.ipynb"))["cells"]:
        if cell["cell_type"] == "code":
            *statements, last_line = cell["source"]  # each cell ends in an expression, which a notebook displays
            exec("".join(statements), namespace)
            displayed.append(eval(last_line, namespace))
    graphs = [value for value in displayed if hasattr(value, "_repr_svg_")]
    tables = [value for value in displayed if hasattr(value, "_repr_html_")]
    assert graphs
    assert all(len(graph.edges) for graph in graphs)
    assert all("<svg" in graph._repr_svg_() for graph in graphs)
    assert tables
    assert all(len(table) for table in tables)


def list_anchors(path):
    titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page_path", PAGES)
def test_relative_links_resolve_in_the_repository(page_path):
    broken_links = []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page_path)):
        path = (ROOT / page_path).parent / target if target else ROOT / page_path
        if not path.exists() or (anchor and anchor not in list_anchors(path)):
            broken_links.append(f"{target}#{anchor}")
    assert broken_links == []


def test_the_index_links_to_every_page():
    linked_pages = set(re.findall(r"\]\(([\w-]+\.md)", read_page("docs/index.md")))
    assert {path.name for path in ROOT.glob("docs/*.md")} - linked_pages == {"index.md"}


def test_the_troubleshooting_page_quotes_existing_messages():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("graphdet/**/*.py"))
    source = re.sub(r'"\n +f?"', "", source)  # joins string literals that continue on the next line
    quotes = re.findall(r'^\| "([^"]+)"', read_page("docs/troubleshooting.md"), re.M)
    assert len(quotes) > 10
    assert [quote for quote in quotes if quote not in source] == []


def test_the_papers_page_names_existing_code():
    text = read_page("docs/papers.md")
    references = re.findall(r"`([A-Z]\w+|[a-z_]+)` in `((?!_base_)\S+\.py)`", text)
    assert len(references) > 20
    for name, module in references:
        assert re.search(rf"^(class|def) {name}\b", (ROOT / "graphdet" / module).read_text(), re.M), name
    for config in re.findall(r"`(_base_/\S+)`", text):
        assert (ROOT / "configs" / config).exists()
