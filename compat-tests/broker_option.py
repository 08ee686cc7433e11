"""The options: a plugin, because pytest parses them before it finds conftest.py."""

import pytest

pytest.register_assert_rewrite("harness")


def pytest_addoption(parser):
    parser.addoption("--broker", choices=["klamm", "kafka", "pulsar"], default="klamm")
    parser.addoption("--long", action="store_true", help="also run the tests marked long")
    parser.addoption(
        "--nodes",
        type=int,
        choices=[1, 3],
        default=1,
        help="with 3, run the tests marked also_on_three_nodes, on a cluster",
    )


def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        if item.get_closest_marker("long") and not config.getoption("long"):
            return True
        if config.getoption("broker") == "pulsar":
            return not item.get_closest_marker("also_on_pulsar")
        if config.getoption("broker") == "kafka" and item.get_closest_marker("klamm_only"):
            return True
        return config.getoption("nodes") > 1 and not item.get_closest_marker("also_on_three_nodes")

    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]
