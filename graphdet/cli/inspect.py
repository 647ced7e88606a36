"""`graphdet inspect`."""

import argparse
import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphdet.cli.arguments import add_overwrite_argument, make_integer_parser
from graphdet.cli.run_options import add_channel_and_label
from graphdet.errors import format_shape
from graphdet.graph.ragged import choose_even_indices
from graphdet.io.cases import read_case
from graphdet.io.outputs import OutputGuard
from graphdet.layouts.inspection import SplitStatistics, describe_spacing, inspect_dataset

_TARGET_EDGE_RATIO = 0.15  # of the cross-domain paper's edge loss
_TRACER_CONFIGS = {2: "tracer_unet_1xb8-10e_2d", 3: "tracer_unet_1xb2-10e_3d"}
_MAX_LISTED_CLASSES = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add("root", type=Path, help="the dataset directory")
    add_channel_and_label(parser)
    add("--invert", action=argparse.BooleanOptionalAction, help="whether masks have dark vessels (default: inferred)")
    add(
        "--patch-size",
        type=make_integer_parser(8),
        metavar="SIZE",
        help="count patches of this size (default: the suggested)",
    )
    add(
        "--samples",
        type=make_integer_parser(0),
        default=2,
        metavar="N",
        help="overlays of each split (default: %(default)s)",
    )
    add("--out", type=Path, metavar="DIR", help="directory for the overlays (default: work_dirs/inspect/DATASET)")
    add_overwrite_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print the contents and the problems of a dataset, and return 1 if it has a problem."""
    patch_sizes = [arguments.patch_size] if arguments.patch_size else []
    mask_options = {} if arguments.invert is None else {"invert": arguments.invert}
    inspection = inspect_dataset(arguments.root, patch_sizes, arguments.channel, arguments.label, mask_options)
    splits = inspection.splits
    for name, split in splits.items():
        print(f"{name}: {_describe_contents(split)}")
    if any(split.class_files for split in splits.values()):
        print("\nClasses, by centreline length in pixels:")
        for name, split in splits.items():
            print(f"{name}: {_describe_classes(split)}")
    if labelled_splits := {name: split for name, split in splits.items() if split.patch_counts}:
        reference = labelled_splits.get("train") or next(iter(labelled_splits.values()))
        _print_patch_table(labelled_splits, reference.suggest_patch_size()[0])
        _print_suggestion(reference, arguments)
    if inspection.warnings:
        _print_messages("warning", inspection.warnings)
    if inspection.problems or not inspection.warnings:
        _print_messages("problem", inspection.problems)
    if arguments.samples and any(split.cases for split in splits.values()):
        _draw_samples(splits, mask_options, arguments)
    return int(bool(inspection.problems))


def _describe_contents(split: SplitStatistics) -> str:
    if not split.cases:
        return "no usable image"
    shapes = sorted(split.shapes, key=math.prod)
    smallest, largest = format_shape(shapes[0]), format_shape(shapes[-1])
    parts = [f"{len(split.cases)} of {smallest}" + (f" to {largest}" if largest != smallest else "")]
    channel_counts = " or ".join(map(str, sorted(split.channel_counts)))
    parts.append(f"{channel_counts} channel{'s' * (channel_counts != '1')}")
    spacings = {describe_spacing(grid) for grid in split.grids}
    if len(spacings) > 1:
        parts.append("differing spacings")
    elif spacing := spacings.pop():
        parts.append(f"spacing {spacing}")
    return ", ".join([*parts, f"{split.radius_graph_count} with radii"])


def _describe_classes(split: SplitStatistics) -> str:
    total = sum(split.class_lengths.values())
    labels = sorted(split.class_lengths, key=lambda label: (label is None, isinstance(label, str), label or 0))
    parts = [
        f"{f'class {label}' if label else 'no class'} {length:,.0f} ({length / total:.0%})"
        for label in labels[:_MAX_LISTED_CLASSES]
        if (length := split.class_lengths[label])
    ]
    return ", ".join(parts) + ", ..." * (len(labels) > _MAX_LISTED_CLASSES) or "no edges"


def _print_patch_table(splits: Mapping[str, SplitStatistics], patch_size: int) -> None:
    print(f"\nPatches of size {patch_size} with an edge; the edge ratio is edges over unlinked pairs of nodes:")
    print("split   patches  empty  nodes   max  edges  edge ratio  upsample background  upsample edges")
    for name, split in splits.items():
        counts = np.array(split.patch_counts[patch_size])
        nodes, edges = counts[counts[:, 1] > 0].T
        if not len(edges):
            continue
        unlinked_pairs = nodes * (nodes - 1) / 2 - edges
        ratios = edges / unlinked_pairs.clip(1)
        dense_fraction = (ratios > _TARGET_EDGE_RATIO).mean()
        print(
            f"{name:7} {len(edges):7} {1 - len(edges) / len(counts):6.0%} {nodes.mean():6.1f} {nodes.max():5} "
            f"{edges.mean():6.1f} {ratios.mean():11.2f} {dense_fraction:20.1%} {1 - dense_fraction:15.1%}"
        )


def _print_suggestion(split: SplitStatistics, arguments: argparse.Namespace) -> None:
    spatial_dims = len(split.shapes[0])
    channel_count = min(split.channel_counts) if len(split.channel_counts) == 1 else 1
    command = ["graphdet", "train", _TRACER_CONFIGS[spatial_dims], "--data-root", str(arguments.root)]
    for option in ("channel", "label"):
        if (choice := getattr(arguments, option)) is not None:
            command += [f"--{option}", choice]
    overrides = [f"model.in_channels={channel_count}"] if channel_count > 1 else []
    if arguments.invert is not None:
        loaders = ("train_dataloader", "val_dataloader", "test_dataloader")
        overrides += [f"{loader}.dataset.mask_options.invert={arguments.invert}" for loader in loaders]
    print(f"\nSuggested: {shlex.join([*command, '--cfg-options', *overrides] if overrides else command)}")
    patch_size, token_count = split.suggest_patch_size()
    patch_shape = ",".join([str(patch_size)] * spatial_dims)
    options = f"model.patch_size={patch_shape} model.object_tokens={token_count} model.in_channels={channel_count}"
    print(f"For a Relationformer: --cfg-options {options}")


def _print_messages(noun: str, messages: list[str]) -> None:
    print(f"\n{len(messages)} {noun}{'s' * (len(messages) > 1)}:" if messages else f"\nNo {noun}s.")
    for message in messages:
        print(f"  {message}")


def _draw_samples(
    splits: Mapping[str, SplitStatistics], mask_options: Mapping[str, Any], arguments: argparse.Namespace
) -> None:
    from graphdet.visualization import save_overlay

    directory = arguments.out or Path("work_dirs/inspect", arguments.root.resolve().name)
    cases = [case for split in splits.values() for case in split.cases]
    inputs = [path for case in cases for path in (case.image, case.label, case.mask, case.classes)]
    outputs = OutputGuard(inputs, arguments.overwrite)
    for name, split in splits.items():
        for index in choose_even_indices(len(split.cases), arguments.samples):
            case = split.cases[index]
            image, graph = read_case(case, mask_options, report=lambda warning: None)
            with outputs.reserve(directory / f"{name}_{case.name}.png", made_from=case.image, named=False) as path:
                save_overlay(image, {f"{name}/{case.name}": graph}, path)
    print(f"\nSamples are drawn in {directory}.")
