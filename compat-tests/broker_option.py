"""The `--broker` option: a plugin, because pytest parses options before it finds conftest.py."""

import pytest

pytest.register_assert_rewrite("harness")


def pytest_addoption(parser):
    parser.addoption("--broker", choices=["klamm", "kafka"], default="klamm")


def pytest_collection_modifyitems(config, items):
    if config.getoption("broker") == "kafka":
        left_out = [item for item in items if item.get_closest_marker("klamm_only")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]
