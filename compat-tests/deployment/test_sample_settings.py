"""`config/server.properties` keeps its promise: real settings, each at its default."""

import re

import pytest

from harness.peers import REPOSITORY

BROKER_RESOURCE, DEFAULT_SOURCE = 4, 5


@pytest.mark.klamm_only
def test_every_sample_setting_is_at_its_default(wire):
    text = (REPOSITORY / "config/server.properties").read_text()
    sample = dict(re.findall(r"(?m)^([\w.]+)=(.*)$", text))
    resource = {
        "resource_type": BROKER_RESOURCE,
        "resource_name": "1",
        "configuration_keys": list(sample),
    }

    (result,) = wire.call("DescribeConfigs", 4, resources=[resource], include_synonyms=True).results

    synonyms = [synonym for config in result.configs for synonym in config.synonyms]
    defaults = {s.name: s.value for s in synonyms if s.source == DEFAULT_SOURCE}
    assert sample and {key: defaults.get(key) for key in sample} == sample
