from pathlib import Path

import pytest

from tunnel_slam import Settings
from tunnel_slam.errors import SettingsError
from tunnel_slam.formats.config import flatten, read_values
from tunnel_slam.settings import load_settings

ROOT = Path(__file__).parent.parent
DEFAULTS = dict(flatten(Settings().model_dump()))


@pytest.mark.parametrize(
    "text",
    [
        "camera: {enabled: false}\ninput: {rate: 2}",
        "Camera.Enabled: no\ninput.rate: 2.0\nimu:\n",
        "/**:\n  ros__parameters:\n    camera: {enabled: false}\n    input.rate: 2",
    ],
)
def test_every_layout_gives_the_same_settings(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    settings = load_settings(tmp_path / "config.yaml")
    assert (settings.camera.enabled, settings.input.rate) == (False, 2.0)
    assert settings == load_settings(None, ["camera.enabled=False", "input.rate = 2"])
    assert load_settings(tmp_path / "config.yaml", ["input.rate=5"]).input.rate == 5


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("camera.enable=false", "did you mean 'camera.enabled'"),
        ("input.rate=0", "input.rate"),
        ("input.rate=nan", "finite"),
        ("input.min_range=500", "less than"),
        ("camera.enabled", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(SettingsError, match=message):
        load_settings(None, [assignment])


def test_the_shipped_file_and_the_reference_page_follow_the_schema():
    assert read_values(ROOT / "config" / "tunnel_slam.yaml") == DEFAULTS
    page = (ROOT / "docs" / "settings.md").read_text()
    for key, field in Settings.fields().items():
        default = str(DEFAULTS[key]).lower()
        assert f"| `{key}` | {default and f'`{default}`'} | {field.description} |" in page
