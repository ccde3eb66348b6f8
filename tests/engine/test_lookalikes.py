import pytest

from tests.support.crowds import classifier_calls, name_the_plan, name_the_user, show_examples, support_chats
from tests.support.traffic import Conversation, judge, tool

with_and_without_replies = pytest.mark.parametrize("replies", [True, False], ids=["replies", "no replies"])


def breaks(exchanges, replies=True):
    results = judge([exchange if replies else exchange | {"response": None} for exchange in exchanges])
    return {result.id: (result.cause, result.parent) for result in results if result.verdict == "break"}


@with_and_without_replies
@pytest.mark.parametrize("shape", [{}, {"shots": (1,)}, {"shots": (5,), "pool": 6}, {"labels": 10, "pool": 40}])
def test_examples_that_are_answered_as_the_model_answers_raise_no_alarm(shape, replies):
    assert breaks(classifier_calls(0, **shape), replies) == {}


@with_and_without_replies
@pytest.mark.parametrize("seed", range(3))
def test_a_crowd_with_stock_phrases_and_unrecorded_calls_raises_no_alarm(seed, replies):
    assert breaks(support_chats(seed), replies) == {}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("prepare", [name_the_user, name_the_plan, show_examples])
def test_prompts_or_examples_of_their_own_are_not_taken_for_edits_in_a_crowd(prepare, seed):
    found = breaks(support_chats(seed, stock=0.95, phrases=3, unrecorded=0.15, prepare=prepare))
    # Two order numbers with an answer that is heard for the first time cannot be told from a clock.
    assert [cause for cause, _ in found.values()] in ([], ["history.volatile"])


def stamp_the_prompt(chat, step):
    chat.system = f"{chat.system.partition(' Now:')[0]} Now: {chat.time}"


def add_a_tool(chat, step):
    chat.tools.append(tool(f"tool_{step}"))


@pytest.mark.parametrize("disturb", [stamp_the_prompt, add_a_tool])
def test_a_prefix_that_changes_is_caught_among_users_with_prompts_of_their_own_who_say_only_stock(disturb):
    exchanges = support_chats(0, stock=1, unrecorded=0, prepare=name_the_user, disturb=disturb)
    later = [exchange["id"] for exchange in exchanges if not exchange["id"].endswith("-1")]
    assert list(breaks(exchanges)) == later


def stamp_the_opening(chat, step):
    chat.history[0] = ("user", f"{chat.history[0][1].partition(' Now:')[0]} Now: {chat.time}")


def edit_the_opening(chat, step):
    chat.history[0] = ("user", chat.history[0][1] + " Remember this too.")


@with_and_without_replies
@pytest.mark.parametrize(
    ("disturb", "stock", "cause"),
    [(stamp_the_opening, 0.3, "history.volatile"), (edit_the_opening, 0, "history.edited")],
)
def test_a_fault_in_every_chat_of_a_crowd_is_caught(disturb, stock, cause, replies):
    exchanges = support_chats(0, stock=stock, unrecorded=0, disturb=disturb)
    steps = [exchange["id"].split("-") for exchange in exchanges]
    # Without its reply, an opening call has no turn that could tie the next one to it.
    linked = [(chat, int(step)) for chat, step in steps if int(step) > (1 if replies else 2)]
    assert breaks(exchanges, replies) == {f"{chat}-{step}": (cause, f"{chat}-{step - 1}") for chat, step in linked}


@pytest.mark.parametrize(
    ("rewrite", "cause"),
    [
        (lambda history: history[-4:], "history.trimmed"),
        (lambda history: history[-2:], "history.trimmed"),
        (lambda history: [("user", "Ce qui précède, en bref."), *history[-2:]], "history.trimmed"),
        (
            lambda history: [*history[:-3], ("user", "The question, without its context."), *history[-2:]],
            "history.edited",
        ),
    ],
    ids=["window", "reply alone", "summary", "last question"],
)
@pytest.mark.parametrize("recorded_from", [0, 2])
def test_a_rewrite_is_caught_even_where_the_recording_starts_just_before_it(rewrite, cause, recorded_from):
    chat = Conversation().steps(3)
    chat.history = rewrite(chat.history)
    assert breaks(chat.steps(1).exchanges[recorded_from:]) == {"c-4": (cause, "c-3")}


def test_a_rare_question_ties_a_rewritten_chat_whose_answers_are_all_stock():
    chats = [Conversation(name=name).steps(2, says="Thank you, I have noted that.") for name in ("one", "other")]
    edit_the_opening(chats[0], 2)
    chats[0].step(after=60)
    assert breaks(chats[0].exchanges + chats[1].exchanges) == {"one-3": ("history.edited", "one-2")}


def test_a_tool_calls_id_ties_a_chat_whose_last_result_was_cut_and_whose_answer_is_stock():
    chats = [Conversation(name=name).steps(1, calls=("search", {})) for name in ("one", "other")]
    for chat in chats:
        chat.step(says="That is all done for you now.")
    chats[0].history[2] = (*chats[0].history[2][:3], "(cleared)")
    chats[0].step(after=60)
    assert breaks(chats[0].exchanges + chats[1].exchanges) == {"one-3": ("history.edited", "one-2")}


def test_an_answer_that_another_model_reworded_does_not_make_that_model_the_parent():
    chat, editor = Conversation().steps(1), Conversation(name="editor")
    editor.system = "Reword the answer."
    editor.step(after=15, says="The answer, in better words than before.")
    chat.history[1] = editor.history[1]
    assert breaks(chat.steps(1).exchanges + editor.exchanges) == {}


GREETING = "Hello! How can I help you today?"


def unrecorded_start(*turns):
    """The only recorded call of a chat that had these turns before."""
    chat = Conversation(name="late")
    chat.history = [(("user", "assistant")[place % 2], text) for place, text in enumerate(turns)]
    return chat.step(after=100)


def test_a_chat_that_went_on_as_it_stood_was_not_rewritten():
    greeted = Conversation().steps(1, says=GREETING).steps(1)
    for exchanges in (greeted.exchanges, greeted.steps(1).exchanges):
        assert breaks([*exchanges, unrecorded_start("Hi", GREETING, "Where is my order?")]) == {}


def test_one_stock_exchange_does_not_tie_chats_that_had_other_answers_before_it():
    chat = Conversation().steps(1)
    chat.history[-1] = ("user", "Thanks")
    chat.step(says="You are welcome. Is there anything else?")
    late = unrecorded_start("Hi", GREETING, "Thanks", "You are welcome. Is there anything else?", "Yes")
    assert breaks([*chat.exchanges, late]) == {}


@pytest.mark.parametrize(("answer", "found"), [(GREETING, {}), (GREETING * 10, {"late-1": ("history.trimmed", "c-2")})])
def test_a_short_answer_proves_nothing_where_the_agent_is_seen_to_repeat_itself(answer, found):
    chat, other = (Conversation(name=name).steps(1, says="One moment, I am looking that up.") for name in "co")
    late = unrecorded_start("Hi", answer, "Where is my order?")
    assert breaks([*chat.steps(1, says=answer).exchanges, *other.exchanges, late]) == found


@pytest.mark.parametrize(("is_stock", "found"), [(True, {}), (False, {"late-1": ("history.trimmed", "c-3")})])
def test_one_short_exchange_does_not_tie_chats_whose_other_answers_are_stock(is_stock, found):
    chat, other = (Conversation(name=name) for name in "co")
    for answer in (GREETING, "One moment, I am looking that up."):
        chat.step(says=answer)
        other.step(says=answer if is_stock else answer.upper())
    question, answer = "How do I change my password?", "Open the settings, and choose Security."
    chat.history[-1] = ("user", question)
    chat.step(says=answer)
    assert breaks([*chat.exchanges, *other.exchanges, unrecorded_start(question, answer, "Thanks")]) == found


def test_a_short_answer_does_not_tie_chats_with_other_prompts_and_other_questions():
    chat = Conversation()
    chat.system += " The user is called Ann."
    chat.step(says=GREETING)
    assert breaks([*chat.exchanges, unrecorded_start("Hi", GREETING, "Where is my order?")]) == {}
