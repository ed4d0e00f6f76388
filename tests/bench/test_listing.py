"""`list NAME`"""

from typing import Annotated

import pytest

from kshotbench import Among, InputError, Method, register
from kshotbench.bench.commands.listing import explain, listing
from kshotbench.methods.contract.base import Training
from kshotbench.methods.contract.discovery import entries


def said(name):
    return " ".join(" ".join(explain(name)).split())


def test_a_method_is_explained_with_inherited_help_and_ranges():
    @register("mine", variants={"wide": {"width": 9}})
    class Mine(Method):
        """It guesses."""

        class Config(Training):
            width: Annotated[int, Among(3, 9)] = 3
            """Units in a layer."""
            lr: float = 0.5
            beta2: float = 0.25

    text = said("mine")
    assert "It guesses." in text and "Variants mine:wide" in text
    assert "width=3 Units in a layer. `tune` tries 3, 9." in text
    assert f"beta2=0.25 {Training.model_fields['beta2'].description.split()[0]}" in text
    assert "`tune` tries 0.0003 to 0.03 on a log scale." in text.partition("lr=0.5")[2]
    assert "As a variant of mine, it changes: width=9" in said("mine:wide")


def test_every_method_shows_every_setting():
    for name, entry in entries().items():
        text = said(name)
        assert all(f" {key}=" in text for key in entry.cls.Config.model_fields)
    assert "Snell" in said("protonet")


def test_other_things_are_explained_and_an_unknown_name_is_refused():
    assert "inside one alphabet" in said("omniglot:lake") and "image_size=" in said("glyphs")
    assert "Santoro" in said("online") and "5w5s" in said("quick")
    assert "filters=64" in said("conv4") and "outside data" in said("hub:a/b")
    assert "resnet12" in " ".join(listing())
    with pytest.raises(InputError, match="Did you mean 'protonet'"):
        explain("protnet")
