import re

import msgspec

from onward.settings import Settings
from tests.support.pages import ROOT

PAGE = ROOT / "docs" / "settings.md"
DEFAULTS = dict(re.findall(r"^\| `(ONWARD_\w+)` \|([^|]*)\|", PAGE.read_text(), re.MULTILINE))


def test_every_setting_is_documented():
    assert {f"ONWARD_{field.name.upper()}" for field in msgspec.structs.fields(Settings)} - set(DEFAULTS) == set()


def test_the_documented_defaults_are_the_real_ones(monkeypatch):
    for variable, default in DEFAULTS.items():
        monkeypatch.setenv(variable, default.strip(" `"))
    assert Settings.from_environment() == Settings()
    for field in msgspec.structs.fields(Settings):
        assert DEFAULTS[f"ONWARD_{field.name.upper()}"].strip() or not field.default, field.name
