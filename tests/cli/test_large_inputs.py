import random

import pytest

from prefixwatch.cli import judging
from prefixwatch.engine import analysis
from tests.support.traffic import Conversation


@pytest.mark.parametrize("command", ["check", "plan"])
def test_an_input_that_is_sliced_or_spilled_to_disk_gives_the_same_output(cli, save, monkeypatch, command):
    exchanges = []
    for name, api in enumerate(("anthropic", "openai-chat", "anthropic")):
        chat = Conversation(api, f"c{name}").steps(20)
        chat.step(status=529)
        chat.tools.reverse()
        chat.step(read=0)
        del chat.history[:4]
        exchanges += chat.steps(2, read=0).exchanges
    random.Random(1).shuffle(exchanges)
    path = save(exchanges)
    in_memory = cli(command, "--json", path)
    assert "tools.reordered" in in_memory.out

    monkeypatch.setattr(analysis, "SLICE_CALLS", 2)
    assert cli(command, "--json", path).out == in_memory.out

    monkeypatch.setattr(judging, "MOST_IN_MEMORY", 10)
    monkeypatch.setattr(judging, "SLICE", 4)
    spilled = cli(command, "--json", path)
    assert (spilled.status, spilled.out) == (in_memory.status, in_memory.out)
