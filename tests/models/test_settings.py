import pytest

from dash_ray.config.models import ModelSettings, NetworkSpec
from dash_ray.errors import UserError
from tests.models.specs import spec


def test_names_are_read_as_papers_and_libraries_write_them():
    names = "ResNet-18, WRN-28-10,EfficientNet-B0,TIMM/resnet18.a1_in1k,nets.Mine:Make"
    assert ModelSettings.parse({"model": names}).model == (
        "resnet18",
        "wrn28_10",
        "efficientnet_b0",
        "timm/resnet18.a1_in1k",
        "nets.Mine:Make",
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"model": "small,resnt18"}, "did you mean resnet18"),
        ({"model": "tim/resnet18"}, "did you mean timm"),
        ({"model": "timm/"}, "timm/NAME"),
        ({"model": "timm/hf-hub:someone/model"}, "timm/NAME"),
        ({"model": "nets/mine.py:make"}, "nets.mine:make"),
        ({"model": "mine.py:make"}, "nets.mine:make"),
        ({"model": ""}, "at least one"),
        ({"model": "timm/resnet18,resnet18", "pretrained": True}, "no pretrained weights"),
    ],
)
def test_mistakes_name_the_remedy(values, message):
    with pytest.raises(UserError, match=message):
        ModelSettings.parse(values)


@pytest.mark.parametrize("name", ["mobilenet", "timm/resnet18", "mine:make"])
def test_branches_are_refused_where_there_are_no_stages_to_share(name):
    with pytest.raises(UserError, match="cannot be split into branches"):
        spec(name, branches=2)


def test_a_spec_survives_json():
    original = spec("resnet32", branches=3, bottleneck=True)
    assert NetworkSpec.model_validate_json(original.model_dump_json()) == original
