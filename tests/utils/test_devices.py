import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from graphdet.apis import GraphInferencer
from graphdet.errors import InputError
from graphdet.synthetic import generate_scene
from graphdet.utils.devices import choose_device
from graphdet.utils.model_index import get_default_model


def test_a_gpu_without_kernels_is_not_chosen(monkeypatch):
    def ones(*shape, device, make=torch.ones):
        if device != "cpu":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nCompile with")
        return make(*shape)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.warns(UserWarning, match="no kernel image.*so the CPU is used"):
        assert choose_device() == torch.device("cpu")
    with pytest.raises(InputError, match=r"'cuda:1'.*no kernel image"):
        choose_device("cuda:1")


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta"])
def test_a_device_that_cannot_compute_is_refused(name):
    with pytest.raises(InputError, match=f"no device '{name}'"):
        choose_device(name)


@pytest.mark.parametrize("name", [get_default_model(2), get_default_model(3)])
def test_prediction_makes_no_float64_tensor_which_apples_gpu_lacks(name):
    class Float64Check(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            wraps_an_array = function is torch.ops.aten.lift_fresh.default  # which is still on the host
            assert wraps_an_array or getattr(result, "dtype", None) != torch.float64, function
            return result

    image, _ = generate_scene(name, 0, (70, 100) if name.endswith("2d") else (32, 32, 40))
    inferencer = GraphInferencer(name, "cpu")
    assert all(tensor.dtype != torch.float64 for tensor in inferencer.detector.state_dict().values())
    with Float64Check():
        assert len(inferencer(image).edges)
