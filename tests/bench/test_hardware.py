"""Choosing and naming devices, on imitations of what torch reports for each machine."""

from pathlib import Path

import pytest
import torch

from kshotbench import InputError
from kshotbench.bench.cell import hardware
from kshotbench.bench.spec.suite import Suite

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]
CARDS = {"GTX 1080": (6, 1), "V100": (7, 0), "T4": (7, 5), "RTX 4090": (8, 9), "Future": (13, 0)}


@pytest.fixture
def machine(monkeypatch):
    def imitate(*cards, kernels=CUDA_13, apple=False):
        def name(card):
            return cards[torch.device(card).index]

        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(cards))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: kernels)
        monkeypatch.setattr(torch.cuda, "get_device_name", name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda card: CARDS[name(card)])
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: apple)
        monkeypatch.setattr(torch.backends.mps, "get_name", lambda: "Apple M2")

    return imitate


@pytest.mark.parametrize(
    "cards,kernels,chosen,passed_over",
    [
        ((), CUDA_13, "cpu", None),
        (("T4", "RTX 4090", "Future"), CUDA_13, "cuda", None),
        (("GTX 1080", "V100"), CUDA_12, "cuda", None),
        (("V100",), ["gfx90a", "gfx1100"], "cuda", None),  # ROCm names no NVIDIA kernels.
        (("V100",), CUDA_13, "cpu", "V100"),
        (("GTX 1080", "T4"), CUDA_13, "cuda:1", "GTX 1080"),
        (("Future",), CUDA_12, "cpu", "Future"),
    ],
)
def test_a_card_without_kernels_is_passed_over(
    machine, caplog, cards, kernels, chosen, passed_over
):
    machine(*cards, kernels=kernels)
    assert hardware.choose_device(None) == torch.device(chosen)
    assert [passed_over in message for message in caplog.messages] == [True] * bool(passed_over)


@pytest.mark.parametrize("name", ["cuda", "cuda:0"])
def test_asking_for_such_a_card_gives_the_remedy(machine, name):
    machine("V100")
    with pytest.raises(InputError, match=r"V100.*install\.py --torch cu126"):
        hardware.choose_device(name)


def test_apples_gpu_is_used_only_if_asked_for(machine):
    machine(apple=True)
    assert hardware.choose_device(None) == torch.device("cpu")
    device = hardware.choose_device("mps")
    compute = hardware.choose_compute(device, Suite(methods=["nearest"], tasks=["5w1s"]))
    assert hardware.describe(device, compute) == "Apple M2 GPU, float32" and not compute.graphs
    machine(apple=False)
    with pytest.raises(InputError, match=r"no device 'mps'. Choose from: cpu\.$"):
        hardware.choose_device("mps")


def test_a_processor_is_named_by_its_model(monkeypatch):
    monkeypatch.setattr(hardware, "CPU_INFO", Path("cpuinfo"))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "Apple M2 Pro"})
    assert hardware.processor_name() == "Apple M2 Pro"
    Path("cpuinfo").write_text("processor\t: 0\nmodel name\t: Intel(R) Xeon(R) CPU @ 2.20GHz\n")
    assert hardware.processor_name() == "Intel(R) Xeon(R) CPU @ 2.20GHz"
