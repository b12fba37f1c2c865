"""What tests share. The fixtures built from it are in conftest.py."""

import pytest

pytest.register_assert_rewrite("tests.support.agents")
