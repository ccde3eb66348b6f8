"""Seeded crowds of unlabelled conversations that look alike and break nothing."""

import json
import random
from datetime import timedelta

from tests.support.traffic import START, Conversation

TOPICS = ("billing", "delivery", "returns", "login", "warranty", "privacy", "pricing", "outage", "refund", "upgrade")
REMARKS = ("Yes, please.", "No, thanks.", "OK", "Can you tell me more about that?", "That did not work for me, sorry.")


def classifier_calls(seed, *, shots=(3,), labels=4, pool=12, calls=60):
    """One-shot calls that pick their examples from a pool, and are answered as the examples are."""
    chance, exchanges = random.Random(seed), []
    answers = [json.dumps({"category": f"{topic}_question"}) for topic in TOPICS[:labels]]
    examples = [
        [("user", f"An example about {_word(chance)}."), ("assistant", answers[number % labels])]
        for number in range(pool)
    ]
    for number in range(calls):
        chat = _chat(number)
        chat.history = [turn for example in chance.sample(examples, chance.choice(shots)) for turn in example]
        chat.history.append(("user", f"A ticket about {_word(chance)}."))
        exchanges.append(chat.step(after=0, says=chance.choice(answers)))
    return exchanges


def support_chats(seed, *, stock=0.8, phrases=6, unrecorded=0.1, chats=40, prepare=None, disturb=None):
    """Overlapping chats in which `stock` of all that is said comes from short lists.

    `prepare` is given each new chat and the source of chance, and `disturb` each chat and the number of its next step.
    """
    chance, exchanges = random.Random(seed), []
    answers = [_stock_answer(topic) for topic in TOPICS[:phrases]]

    def pick(usual, own):
        return chance.choice(usual) if chance.random() < stock else f"{own} {_word(chance)}."

    for number in range(chats):
        chat = _chat(number)
        openings = ("Hi", f"Where is my order {chance.randrange(10**6)}?", "I need help with my account.")
        chat.history = [("user", pick(openings, "I have a question about"))]
        if prepare:
            prepare(chat, chance)
        for step in range(chance.randint(3, 7)):
            if disturb:
                disturb(chat, step)
            chat.step(after=chance.randint(5, 40), says=pick(answers, "Here is what I found out about"))
            chat.history[-1] = ("user", pick(REMARKS, "And what about"))
        exchanges += chat.exchanges
    return [exchange for exchange in exchanges if chance.random() >= unrecorded]


def name_the_user(chat, chance):
    chat.system += f" This one is {_word(chance)}."


def name_the_plan(chat, chance):
    chat.system += f" This one pays for {chance.choice(TOPICS[:3])}."


def show_examples(chat, chance):
    """Two of four, which are answered with the stock answers."""
    for topic in chance.sample(TOPICS[:4], 2):
        chat.history[:0] = [("user", f"An example about {topic}."), ("assistant", _stock_answer(topic))]


def _stock_answer(topic):
    return f"Let me look into the {topic} side of that for you."


def _chat(number):
    chat = Conversation("openai-chat", f"u{number}", start=START + timedelta(seconds=15 * number))
    chat.system, chat.tools = "You answer customers.", []
    return chat


def _word(chance):
    return "".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=10))
