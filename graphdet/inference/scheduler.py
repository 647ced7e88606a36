"""Running the stages of many images at once, with bounded queues between them.

Thread pools plan, read and postprocess, and the caller's thread stitches. The network runs in the caller's thread too,
unless several blocks can run at once: on a CPU, each then gets its own cores, which scales better than sharing all.
Neighbouring small windows travel together, as a block. Results do not depend on the number of workers or ranks.
"""

import functools
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from graphdet.graph import Tiling
from graphdet.inference.block_cache import BlockCache
from graphdet.inference.job import BlockResult, Job
from graphdet.progress import Cancel, Progress, StepCounter
from graphdet.utils.distributed import gather_objects, gather_objects_on_main, get_dist_info, is_main_process
from graphdet.utils.memory import release_freed_memory
from graphdet.utils.parallel import preserve_thread_count, set_thread_count

type Planner[Result] = Callable[[], Job[Result]]

_BLOCK_SIZE = {2: 768, 3: 192}  # pixels along each axis; smaller windows are grouped into blocks of about this size
_READ_AHEAD_BLOCKS = 2
_MAX_PLANNING_THREADS = 8  # each holds an image in memory
_MIN_SHARED_BLOCKS_PER_RANK = 4  # a smaller image is not worth planning and stitching on every rank


class Sharing(Enum):
    """Whether the ranks of `torch.distributed` divide an image's blocks among them, and which ranks stitch it."""

    NONE = auto()
    STITCH_ON_ALL_RANKS = auto()
    STITCH_ON_MAIN_RANK = auto()  # the others get None, and never hold more than their own blocks


class Callbacks(NamedTuple):
    """How a caller follows each image.

    Attributes:
        progress: Is told how many of this rank's windows of an image are finished, and of how many.
        cancel: Ends the image with `Cancelled` once it returns True.
        on_resume: Is given the same two numbers at the start, if some windows are finished already.
    """

    progress: Progress | None = None
    cancel: Cancel | None = None
    on_resume: Progress | None = None


_NO_CALLBACKS = Callbacks()


def run_job[Result](
    planner: Planner[Result], workers: int = 1, callbacks: Callbacks = _NO_CALLBACKS, sharing: Sharing = Sharing.NONE
) -> Result:
    """Return the result of one image, or raise its exception. The arguments are those of `run_jobs`."""
    (outcome,) = run_jobs([planner], workers, callbacks, sharing)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def run_jobs[Result](
    planners: Sequence[Planner[Result]],
    workers: int = 1,
    callbacks: Callbacks = _NO_CALLBACKS,
    sharing: Sharing = Sharing.NONE,
) -> Iterator[Result | Exception]:
    """Run the pipeline over images. An exception in any stage ends that image alone.

    Args:
        planners: For each image, the function that plans it.
        workers: The number of cores to use.
        callbacks: Are called in the caller's thread.
        sharing: Unless it is `NONE`, all ranks must make the same call. A rank that stitches gets every result, or the
            exception that any rank met.

    Yields:
        The result or the exception of each image, in the order of `planners`.
    """
    planning_threads = max(min(workers, len(planners), _MAX_PLANNING_THREADS), 1)
    with ExitStack() as stack:
        stack.enter_context(preserve_thread_count())
        planning_pool = _start_pool(stack, "plan", planning_threads, workers // planning_threads)
        forward_stage = _ForwardStage(_start_pool(stack, "forward", workers), workers, len(planners))
        postprocess_pool = _start_pool(stack, "postprocess", workers)
        reader = _start_pool(stack, "read", 1)
        plan = functools.partial(_plan, sharing=sharing)
        images = planning_pool.map(plan, planners, buffersize=planning_threads)
        pending: deque[_Block] = deque()
        for block in _prefetch(_read_blocks(images), reader):
            _start_block(block, forward_stage, postprocess_pool, callbacks)
            pending.append(block)
            while pending and (pending[0].is_done or _is_full(pending, workers)):
                yield from _collect(pending.popleft(), sharing)
        while pending:
            yield from _collect(pending.popleft(), sharing)


def distribute_jobs[Result](
    planners: Sequence[Planner[Result]], workers: int = 1, callbacks: Callbacks = _NO_CALLBACKS
) -> Iterator[tuple[int, Result | Exception]]:
    """Run the pipeline over images that the ranks share. All ranks must make the same call.

    Each rank takes whole images. Large ones are left to the end, when the ranks share their windows.

    Args:
        planners: For each image, the function that plans it.
        workers: The number of cores of each rank.
        callbacks: As for `run_jobs`.

    Yields:
        An image's index with its result or exception, on exactly one rank.
    """
    rank, rank_count = get_dist_info()
    # With fewer images than ranks, some ranks would otherwise be idle.
    min_shared_blocks = 2 if len(planners) < rank_count else _MIN_SHARED_BLOCKS_PER_RANK * rank_count

    def plan_unless_large(index: int) -> Job[Result]:
        job = planners[index]()
        if rank_count > 1 and len(_split_into_blocks(job.tiling)) >= min_shared_blocks:
            raise _Deferred
        return job

    own_indices = range(rank, len(planners), rank_count)
    own_planners = [functools.partial(plan_unless_large, index) for index in own_indices]
    deferred = []
    for outcome, index in zip(run_jobs(own_planners, workers, callbacks), own_indices):
        if isinstance(outcome, _Deferred):
            deferred.append(index)
        else:
            yield index, outcome

    shared_indices = sorted(index for indices in gather_objects(deferred) for index in indices)
    shared_planners = [planners[index] for index in shared_indices]
    shared_outcomes = run_jobs(shared_planners, workers, callbacks, Sharing.STITCH_ON_MAIN_RANK)
    for outcome, index in zip(shared_outcomes, shared_indices):
        if is_main_process():
            yield index, outcome


class _Deferred(Exception):
    """The image is large enough for all ranks to share."""


@dataclass
class _ImageState:
    """The progress of one image. `job` is None only if planning failed."""

    job: Any = None
    blocks: dict[int, np.ndarray] = field(default_factory=dict)  # this rank's window indices, by block index
    results: dict[int, BlockResult] = field(default_factory=dict)
    cache: BlockCache | None = None
    steps: StepCounter | None = None
    error: Exception | None = None

    @contextmanager
    def record_error(self) -> Iterator[None]:
        """Keep the first exception of a stage, after which the image's other blocks are skipped."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error


@dataclass
class _Block:
    """A block on its way through the stages. One without an `index` only marks the end of its image."""

    image: _ImageState
    index: int | None = None
    is_last: bool = True
    pixels: Any = None
    future: Future[BlockResult] | None = None

    @property
    def is_done(self) -> bool:
        return self.future is None or self.future.done()

    @property
    def pixel_count(self) -> int:
        return 0 if self.index is None else len(self.image.blocks[self.index]) * math.prod(self.image.job.tiling.size)


class _ForwardStage:
    """Divides the cores among the blocks that are in the forward stage at once."""

    def __init__(self, pool: Executor, core_count: int, image_count: int) -> None:
        self._pool = pool
        self._core_count = core_count
        self._image_count = image_count
        self._free_cores = threading.Semaphore(core_count)

    def start(self, block: _Block) -> Callable[[], Any]:
        """Wait for free cores and start the network on `block`. Return a function that waits for its outputs."""
        job = block.image.job
        pixels, block.pixels = block.pixels, None
        estimated_block_count = self._image_count * len(block.image.blocks)
        concurrent_blocks = min(job.max_forward_pixels // block.pixel_count, estimated_block_count)
        core_count = math.ceil(self._core_count / max(concurrent_blocks, 1))
        for _ in range(core_count):
            self._free_cores.acquire()

        def run_forward() -> Any:
            set_thread_count(core_count)
            return job.forward(pixels)

        if core_count == self._core_count:
            self._free_cores.release(core_count)  # only this thread takes cores, and it is busy meanwhile
            outputs = job.forward(pixels)
            return lambda: outputs
        future = self._pool.submit(run_forward)
        future.add_done_callback(lambda _: self._free_cores.release(core_count))
        return future.result


def _start_pool(stack: ExitStack, stage: str, thread_count: int, cores_per_thread: int = 1) -> Executor:
    """Start a thread pool that is shut down with `stack`."""
    pool = ThreadPoolExecutor(thread_count, f"graphdet-{stage}", set_thread_count, (cores_per_thread,))
    stack.callback(pool.shutdown, cancel_futures=True)
    return pool


def _split_into_blocks(tiling: Tiling) -> list[np.ndarray]:
    return tiling.group_into_blocks(max(_BLOCK_SIZE[len(tiling.size)] // max(tiling.size), 1))


def _plan(planner: Planner, sharing: Sharing) -> _ImageState:
    """Plan an image, choose this rank's blocks, and load those that an earlier run has finished."""
    image = _ImageState()
    with image.record_error():
        image.job = planner()
        blocks = _split_into_blocks(image.job.tiling)
        rank, rank_count = (0, 1) if sharing is Sharing.NONE else get_dist_info()
        image.blocks = {index: blocks[index] for index in range(rank, len(blocks), rank_count)}
        if image.job.cache_directory is not None and len(blocks) > 1:
            image.cache = BlockCache(image.job.cache_directory)
            image.results = {index: result for index in image.blocks if (result := image.cache.get(index))}
    return image


def _read_blocks(images: Iterable[_ImageState]) -> Iterator[_Block]:
    """Yield the unfinished blocks of each image with their pixels. The last item of an image has `is_last`."""
    for image in images:
        indices = sorted(image.blocks.keys() - image.results.keys())
        for index in indices:
            block = _Block(image, index, is_last=index == indices[-1])
            if image.error is None:
                with image.record_error():
                    block.pixels = image.job.read(image.blocks[index])
            block.is_last |= image.error is not None
            yield block
            if block.is_last:
                break
        if not indices:
            yield _Block(image)


def _prefetch(blocks: Iterator[_Block], reader: Executor) -> Iterator[_Block]:
    """Advance `blocks` in the `reader`, up to `_READ_AHEAD_BLOCKS` ahead of the caller."""
    futures = deque(reader.submit(lambda: next(blocks, None)) for _ in range(_READ_AHEAD_BLOCKS))
    while (block := futures.popleft().result()) is not None:
        futures.append(reader.submit(lambda: next(blocks, None)))
        yield block


def _start_block(block: _Block, forward_stage: _ForwardStage, pool: Executor, callbacks: Callbacks) -> None:
    """Start the network on a block, and submit its postprocessing to `pool`."""
    image = block.image
    with image.record_error():
        if image.steps is None and image.error is None:
            image.steps = _start_progress(image, callbacks)
        if block.index is not None and image.error is None:
            block.future = pool.submit(_postprocess, image, block.index, forward_stage.start(block))


def _start_progress(image: _ImageState, callbacks: Callbacks) -> StepCounter:
    total = sum(map(len, image.blocks.values()))
    done = sum(len(image.blocks[index]) for index in image.results)
    if done and callbacks.on_resume is not None:
        callbacks.on_resume(done, total)
    return StepCounter(total, callbacks.progress, callbacks.cancel, done)


def _postprocess(image: _ImageState, index: int, wait_for_outputs: Callable[[], Any]) -> BlockResult:
    result = image.job.postprocess(image.blocks[index], wait_for_outputs())
    if image.cache is not None:
        image.cache.put(index, result)
    return result


def _is_full(pending: deque[_Block], workers: int) -> bool:
    """Whether the oldest block must finish before another starts. Spare blocks keep cores busy while it is slow."""
    started = [block for block in pending if block.future is not None]
    memory_fraction = sum(block.pixel_count / block.image.job.max_pending_pixels for block in started)
    return len(pending) >= 2 * workers or memory_fraction > 1


def _collect(block: _Block, sharing: Sharing) -> Iterator[Any]:
    """Wait for a block's result. After an image's last block, yield its stitched result or its exception."""
    image = block.image
    if block.future is not None and block.index is not None:
        with image.record_error():
            image.results[block.index] = block.future.result()
            if image.steps is not None and image.error is None:
                image.steps.advance(len(image.blocks[block.index]))
        if len(image.blocks) > 1:
            release_freed_memory()
    if block.is_last:
        yield _stitch(image, sharing)


def _stitch(image: _ImageState, sharing: Sharing) -> Any:
    outcome = image.error or image.results
    gather = gather_objects if sharing is Sharing.STITCH_ON_ALL_RANKS else gather_objects_on_main
    rank_outcomes = [outcome] if sharing is Sharing.NONE else gather(outcome)
    if not rank_outcomes:
        return None
    results: dict[int, BlockResult] = {}
    for rank_outcome in rank_outcomes:
        if isinstance(rank_outcome, Exception):
            return image.error or rank_outcome
        results |= rank_outcome
    with image.record_error():
        return image.job.stitch(BlockResult.concatenate([results[index] for index in sorted(results)]))
    return image.error
