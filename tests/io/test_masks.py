import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from scipy import ndimage

from graphdet.errors import InputError
from graphdet.io import Image
from graphdet.io.images import ImageSource
from graphdet.io.inputs import find_images
from graphdet.io.masks import infer_polarity, open_mask


def make_network(shape, width):
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 7)
    return abs(field) < width * field.std()


MASK = make_network((150, 200), 0.22)
VOLUME = make_network((20, 40, 50), 0.2)
LABELS = (MASK * (1 + (np.arange(200) >= 100))).astype(np.uint8)
SOFT = ndimage.gaussian_filter(MASK * 1.0, 0.8)
ONE_HOT = np.stack([~MASK, MASK]).astype(np.uint8)


def paint_labels(labels, *colours):
    return np.array(colours, np.uint8)[labels.astype(int)]


def save_pixels(path, pixels, **options):
    if path.suffix == ".tif":
        tifffile.imwrite(path, pixels, **options)
    elif path.suffix == ".npy":
        np.save(path, pixels)
    elif path.suffix == ".nii":
        nibabel.save(nibabel.Nifti1Image(pixels, np.eye(4)), path)
    else:
        image = PIL.Image.fromarray(pixels)
        if "palette" in options:
            image.putpalette(options.pop("palette"))
        image.save(path, **options)
    return path


def declare_nodata(value):
    return {"extratags": [(42113, "s", 0, str(value), False)]}


CHANNEL_OPTIONS = {"imagej": True, "metadata": {"axes": "CYX"}}
EXACT_CASES = [
    ("a.png", ~MASK, {}),
    ("a.gif", paint_labels(MASK, 255, 0), {}),
    ("a.png", paint_labels(MASK, 2, 1), {}),
    ("a.png", paint_labels(MASK, 1, 2), {}),
    ("a.png", paint_labels(MASK, 128, 30), {}),
    ("a.png", paint_labels(LABELS, 255, 0, 100), {}),
    ("a.png", paint_labels(MASK, (255, 255, 255), (255, 0, 0)), {}),
    ("a.png", paint_labels(MASK, (68, 1, 84), (253, 231, 36)), {}),
    ("a.png", paint_labels(MASK, (0, 0, 255), (255, 0, 0)), {}),
    ("a.png", paint_labels(MASK, (255, 255, 255, 0), (255, 0, 0, 255)), {}),
    ("a.png", paint_labels(LABELS, (255, 255, 255), (255, 0, 0), (0, 0, 0)), {}),
    ("a.png", LABELS, {"palette": [0, 0, 0, 128, 0, 0, 0, 128, 0]}),
    ("a.tif", ndimage.label(MASK)[0].astype(np.uint32) * 1001, {}),
    ("a.tif", np.where(MASK, 1, -1).astype(np.int8), {}),
    ("a.tif", LABELS / 255, {}),
    ("a.tif", np.where(MASK, 1, np.nan), {}),
    ("a.tif", LABELS, declare_nodata(0)),
    ("a.tif", paint_labels(MASK, 255, 1), declare_nodata(255)),
    ("a.tif", np.where(MASK, 1, -9999 * (np.arange(200) < 50)), declare_nodata(-9999)),
    ("a.tif", ONE_HOT, CHANNEL_OPTIONS),
    ("a.tif", ONE_HOT[::-1] * 255, CHANNEL_OPTIONS),
    ("a.tif", ONE_HOT, {}),
    ("a.tif", np.stack([LABELS == 1, LABELS == 2]).astype(np.uint8), CHANNEL_OPTIONS),
    ("a.npy", ONE_HOT.astype(bool), {}),
    ("a.npy", np.moveaxis(ONE_HOT, 0, -1), {}),
    ("a.npy", np.eye(3, dtype=np.float32)[LABELS], {}),
    ("a.npy", np.eye(3, dtype=np.uint8)[LABELS].transpose(2, 0, 1), {}),
]
BLURRED_CASES = [
    *(
        ("a.jpg", paint_labels(MASK, *levels), {"quality": quality})
        for levels in [(0, 255), (255, 0)]
        for quality in (60, 95)
    ),
    ("a.jpg", paint_labels(MASK, 0, 128), {"quality": 90}),
    ("a.jpg", paint_labels(MASK, (0, 0, 0), (255, 255, 255)), {}),
    ("a.jpg", paint_labels(MASK, (255, 255, 255), (255, 0, 0)), {"quality": 95}),
    ("a.jpg", paint_labels(LABELS, (0, 0, 0), (255, 0, 0), (0, 255, 0)), {"quality": 95}),
    ("a.png", (SOFT * 235).astype(np.uint8), {}),
    ("a.png", (SOFT * 100).astype(np.uint8), {}),
    ("a.png", (250 - SOFT * 200).astype(np.uint8), {}),
    ("a.png", (SOFT * 60000 + 500).astype(np.uint16), {}),
    ("a.png", (SOFT * 4).round().astype(np.uint8) * 63, {}),
    ("a.tif", SOFT * 0.9 + 0.02, {}),
    ("a.tif", 1 - SOFT, {}),
    ("a.tif", (SOFT - 0.5).clip(None, 0.1) * 30, {}),
    ("a.tif", np.stack([1 - SOFT, SOFT]).astype(np.float32), CHANNEL_OPTIONS),
]


@pytest.mark.parametrize(
    ("name", "pixels", "options", "max_error_fraction"),
    [*((*case, 0) for case in EXACT_CASES), *((*case, 0.015) for case in BLURRED_CASES)],
)
def test_every_encoding_gives_the_same_foreground(tmp_path, name, pixels, options, max_error_fraction):
    path = save_pixels(tmp_path / name, pixels, **options)
    mask = open_mask(path)
    assert (mask.foreground() != MASK).mean() <= max_error_fraction
    if not max_error_fraction or name == "a.jpg":  # a probability map may get a warning about its threshold
        assert not mask.doubts
    assert np.array_equal(mask.labels() > 0, mask.foreground())
    assert set(np.unique(mask.labels())) == {0, *mask.names}
    window = np.s_[30:50, 120:190]
    assert np.array_equal(open_mask(path, lazy_above=0)[window], mask.foreground()[window])


@pytest.mark.parametrize("axis", [0, 3])
@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.nii"])
def test_a_one_hot_volume_is_one_mask(tmp_path, name, axis):
    pixels = np.stack([~VOLUME, VOLUME], 3 if name == "a.nii" else axis).astype(np.uint8)
    (source,) = find_images([save_pixels(tmp_path / name, pixels)], masks=True).values()
    assert np.array_equal(open_mask(source).foreground(), VOLUME)


def to_grey(mask):
    return Image(mask[..., None] * np.uint8(255))


def make_plexus(period=20, hole_radius=4.8):
    rows, columns = np.indices((120, 160)) % period - period / 2
    return np.hypot(rows, columns) > hole_radius


DENSE_MASKS = [
    make_plexus(),
    make_plexus(12, 2),
    np.pad(make_plexus(), 3),
    np.indices((200, 200))[0] % 20 > 3,
    abs(np.indices((60, 60))[0] - 30) < 25,
    np.ones((9, 9), bool),
    make_network((200, 300), 1.4),
    make_network((20, 40, 50), 1.4),
]


@pytest.mark.parametrize("truth", DENSE_MASKS)
def test_a_dense_mask_is_never_inverted(truth):
    for dtype in (bool, np.uint8, np.float32):
        assert np.array_equal(open_mask(Image(truth[..., None].astype(dtype))).foreground(), truth)
    with pytest.raises(InputError, match=r"ambiguous.*`invert=True`.*`invert=False`"):
        open_mask(to_grey(truth))
    for options in ({"invert": False}, {"group_invert": False}):
        assert np.array_equal(open_mask(to_grey(truth), **options).foreground(), truth)
    if not truth.all():
        assert np.array_equal(open_mask(Image(paint_labels(truth, (0, 0, 0), (128, 0, 0)))).foreground(), truth)


@pytest.mark.parametrize(("width", "is_dark"), [(0.1, False), (0.6, False), (0.8, False), (0.2, True), (0.4, True)])
def test_the_network_is_the_foreground_in_either_polarity(width, is_dark):
    truth = make_network((300, 400), width)
    assert np.array_equal(open_mask(to_grey(truth != is_dark)).foreground(), truth)


def test_a_0_1_mask_is_not_inverted_even_among_dark_masks():
    mask = open_mask(Image(~MASK[..., None] * np.uint8(1)), group_invert=True)
    assert np.array_equal(mask.foreground(), ~MASK)
    assert "of the mask is foreground" in mask.doubts[0]


@pytest.mark.parametrize("is_dark", [False, True])
def test_polarity_is_decided_once_for_a_group(tmp_path, is_dark):
    truths = [make_plexus(), MASK, MASK[::-1], np.zeros((9, 9), bool), np.ones((9, 9), bool), MASK.T, MASK.T[::-1]]
    paths = [save_pixels(tmp_path / f"{index}.png", truth != is_dark) for index, truth in enumerate(truths)]
    group_invert = infer_polarity([ImageSource(path) for path in paths], {})
    assert group_invert is is_dark
    for path, truth in zip(paths, truths):
        assert np.array_equal(open_mask(path, group_invert=group_invert).foreground(), truth)
    with pytest.raises(InputError, match="unlike the other masks"):
        open_mask(to_grey(is_dark == MASK), group_invert=group_invert)


def test_a_group_of_ambiguous_masks_has_no_polarity(tmp_path):
    masks = [np.zeros((9, 9), bool), *[make_plexus()] * 3]
    sources = [ImageSource(save_pixels(tmp_path / f"{index}.png", mask)) for index, mask in enumerate(masks)]
    assert infer_polarity(sources, {}) is None


def test_declared_no_data_is_background_unless_inverted(tmp_path):
    path = save_pixels(tmp_path / "a.tif", paint_labels(MASK, 255, 0), **declare_nodata(255))
    assert not open_mask(path).foreground().any()
    assert "declares 255 as no data" in open_mask(path).doubts[0]
    assert np.array_equal(open_mask(path, invert=True).foreground(), MASK)


@pytest.mark.parametrize(
    ("name", "pixels", "options", "label", "names"),
    [
        ("a.png", LABELS, {}, 2, ["1", "2"]),
        ("a.tif", LABELS * 3.0, {}, "6", ["3", "6"]),
        ("a.png", paint_labels(LABELS, (255, 255, 255), (10, 20, 200), (220, 0, 0)), {}, "Red", ["blue", "red"]),
        ("a.png", LABELS, {"palette": [0, 0, 0, 0, 200, 0, 200, 0, 0]}, 2, ["green", "red"]),
        ("a.jpg", paint_labels(LABELS, (0, 0, 0), (0, 255, 0), (255, 0, 0)), {"quality": 95}, "red", ["green", "red"]),
        (
            "a.tif",
            np.eye(3, dtype=np.uint8)[LABELS].transpose(2, 0, 1),
            {"imagej": True, "metadata": {"axes": "CYX", "Labels": ["none", "artery", "vein"]}},
            "vein",
            ["artery", "vein"],
        ),
    ],
)
def test_labels_are_named_and_selectable(tmp_path, name, pixels, options, label, names):
    path = save_pixels(tmp_path / name, pixels, **options)
    mask = open_mask(path)
    assert list(mask.names.values()) == names
    assert ((mask.labels() == max(mask.names)) != (LABELS == 2)).mean() < 0.01
    assert (open_mask(path, label=label).foreground() != (LABELS == 2)).mean() < 0.01
    with pytest.raises(InputError, match=rf"{name}: the mask has no label '9'.*{names[0]}"):
        open_mask(path, label=9)


@pytest.mark.parametrize("is_dark", [False, True])
def test_a_frame_is_refused_but_a_margin_is_background(is_dark):
    pixels = is_dark != MASK
    assert np.array_equal(open_mask(to_grey(np.pad(pixels, 9, constant_values=is_dark))).foreground(), np.pad(MASK, 9))
    framed = to_grey(np.pad(pixels, 3, constant_values=not is_dark))
    with pytest.raises(InputError, match="solid frame"):
        open_mask(framed)
    assert open_mask(framed, threshold=127, invert=is_dark).foreground()[0].all()


def test_thin_lines_that_cross_are_labels_not_blur():
    lines = np.zeros((40, 60), np.uint8)
    lines[:, 10], lines[:, 30], lines[np.arange(40), np.arange(40)] = 50, 100, 200
    assert np.array_equal(open_mask(Image(lines[..., None])).labels(), lines)


def test_regions_of_interest_are_never_inverted():
    atlas = np.kron(np.random.default_rng(0).permutation(300).reshape(15, 20) * 70001, np.ones((8, 8), int))
    assert np.array_equal(open_mask(Image(atlas[..., None]), infer_background=False).labels(), atlas)
    for region in (~MASK, np.ones((9, 9), bool)):
        assert np.array_equal(open_mask(Image(region[..., None]), infer_background=False).labels(), region)


def test_options_override_inference():
    def read_foreground(pixels, **options):
        return open_mask(Image(np.atleast_3d(pixels)), **options).foreground()

    assert np.array_equal(read_foreground(~MASK, threshold=0), ~MASK)
    assert np.array_equal(read_foreground(MASK, invert=True), ~MASK)
    assert np.array_equal(read_foreground(SOFT, threshold=0.2, invert=True), SOFT <= 0.2)
    assert np.array_equal(read_foreground(np.stack([1 - SOFT, SOFT], -1), threshold=0.2), SOFT > 0.2)


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (ndimage.gaussian_filter(MASK * 1.0, 2.5), "`threshold`"),
        (SOFT * 0.4, "thresholded at 0.5"),
        (np.ones((9, 9), np.uint8), "100% of the mask is foreground"),
        (np.where(np.arange(200) < 60, 0, MASK + 1), "`label`"),
    ],
)
def test_warnings_name_the_file_and_the_fix(tmp_path, pixels, expected):
    (message,) = open_mask(save_pixels(tmp_path / "a.tif", pixels)).doubts
    assert "a.tif" in message
    assert expected in message


@pytest.mark.parametrize("pixels", [np.zeros((9, 9)), np.random.default_rng(0).random((30, 30)) * 0.02])
def test_a_blank_mask_is_empty(pixels):
    mask = open_mask(Image(pixels[..., None]))
    assert not mask.foreground().any()
    assert not mask.doubts


def test_photographs_and_multi_channel_images_are_refused(tmp_path):
    photograph = (np.random.default_rng(0).normal(60, 9, MASK.shape) + np.arange(200) / 3 + 60 * SOFT).astype(np.uint8)
    with pytest.raises(InputError, match="photograph"):
        open_mask(save_pixels(tmp_path / "a.png", photograph))
    path = save_pixels(tmp_path / "a.tif", np.stack([MASK[::-1], MASK]).astype(np.uint8), **CHANNEL_OPTIONS)
    with pytest.raises(InputError, match=r"2 channels.*`channel`"):
        open_mask(path)
    assert np.array_equal(open_mask(path, channel=1).foreground(), MASK)


def test_a_vessel_that_the_sample_misses_is_still_foreground(monkeypatch):
    monkeypatch.setattr("graphdet.io.masks.mask._MAX_FULL_SAMPLE_PIXELS", 100)
    monkeypatch.setattr("graphdet.io.masks.mask._LARGE_MASK_SAMPLE_PIXELS", 100)
    line = np.zeros((64, 64, 64), np.uint8)
    line[1, 1] = 7
    assert np.array_equal(open_mask(Image(line[..., None])).foreground(), line > 0)
