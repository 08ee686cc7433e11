"""`--broker` and `--nodes`: a plugin, because pytest parses options before it finds conftest.py."""

import pytest

pytest.register_assert_rewrite("harness")


def pytest_addoption(parser):
    parser.addoption("--broker", choices=["klamm", "kafka"], default="klamm")
    parser.addoption(
        "--nodes",
        type=int,
        choices=[1, 3],
        default=1,
        help="with 3, run the tests marked also_on_three_nodes, on a cluster",
    )


def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        if config.getoption("broker") == "kafka" and item.get_closest_marker("klamm_only"):
            return True
        return config.getoption("nodes") > 1 and not item.get_closest_marker("also_on_three_nodes")

    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]
