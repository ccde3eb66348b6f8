from itertools import combinations
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefixwatch import order_tools
from prefixwatch.engine.diff.ordering import expected_order, moved
from tests.support.traffic import APIS, Conversation, judge, tool

NAMES = st.lists(st.sampled_from("abcdefgh"), unique=True)


def test_declared_tools_keep_their_place_and_newcomers_follow_in_reveal_order():
    assert expected_order("abc", "xcyazb", revealed="zy") == list("abczyx")


def test_a_newcomer_put_in_the_middle_is_what_moved_not_its_neighbour():
    assert moved(["a", "new", "b"], ["a", "b", "new"], settled={"a", "b"}) == ("new",)


@given(st.permutations("abcdefg"), st.sets(st.sampled_from("abcdefg")))
def test_moved_explains_the_order_and_no_smaller_set_does(sent, settled):
    def explains(names):
        rest = [name for name in sent if name not in names]
        return rest == sorted(rest)

    found = moved(sent, sorted(sent), settled)

    assert explains(found)
    assert not found or not any(map(explains, combinations(sent, len(found) - 1)))


@given(
    st.sampled_from(APIS), st.lists(st.tuples(NAMES, NAMES), min_size=2, max_size=4), st.sets(st.sampled_from("abcd"))
)
def test_the_engine_never_judges_what_order_tools_returns_reordered(api, requests, deferred):
    chat = Conversation(api)
    chat.tools = []
    for names, revealed in requests:
        wanted = [tool(name, defer_loading=True) if name in deferred else tool(name) for name in names]
        chat.tools = order_tools(chat.tools, wanted, revealed)
        chat.step()

    for result in judge(chat.exchanges):
        assert not [change for change in result.changes if change.cause.endswith("reordered")]
        assert not (result.tools and result.tools.moved)


@pytest.mark.parametrize(
    "define",
    [
        str,
        lambda name: {"name": name},
        lambda name: {"type": "function", "function": {"name": name}},
        lambda name: {"toolSpec": {"name": name}},
        lambda name: SimpleNamespace(name=name),
    ],
)
def test_order_tools_takes_names_definitions_and_objects(define):
    assert order_tools(map(define, "ba"), map(define, "acb")) == [define(name) for name in "bac"]


def test_order_tools_refuses_what_it_would_lose_or_cannot_name():
    with pytest.raises(ValueError, match="two tools are named 'a'"):
        order_tools([], ["a", "a"])
    with pytest.raises(TypeError, match="cannot tell the name"):
        order_tools([], [{"functionDeclarations": []}])


def test_order_tools_keeps_converses_marker_last():
    old, new, marker = {"toolSpec": {"name": "old"}}, {"toolSpec": {"name": "new"}}, {"cachePoint": {"type": "default"}}
    assert order_tools([old, marker], [new, old, marker]) == [old, new, marker]
