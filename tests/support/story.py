"""Phases of one agent's traffic, billed by one reference cache."""

from dataclasses import replace
from datetime import timedelta

from tests.replay.reference import _PROVIDERS
from tests.support.fixes import BEGINS


def story(*phases, edit=None):
    """Each phase's exchanges and bill. A phase is a workload, a release, its first hour and maybe labels."""
    calls = []
    for number, (workload, _, hour, *_) in enumerate(phases):
        for time, name, tools, fixed, *rest in replace(workload, agent=f"p{number}-").requests():
            time += hour * 3600
            if fixed.startswith("The time is"):
                fixed = f"The time is {time:.2f}.\n" + fixed.split("\n", 1)[1]
            prompt = [tools, fixed, *rest]
            calls.append((time, name, edit(number, time, *prompt) if edit else prompt, number))
    entries, sent, bills = {}, [[] for _ in phases], [0.0] * len(phases)
    for place, (time, name, prompt, number) in enumerate(sorted(calls, key=lambda call: call[0])):
        workload, release, _, *labels = phases[number]
        url, request, response, cost = _PROVIDERS[workload.api](entries, workload, time, *prompt)
        one = {"id": f"call-{place}", "time": (BEGINS + timedelta(seconds=time)).isoformat(), "url": url, "status": 200}
        one |= {"request": request, "response": response, "conversation": name, "agent": workload.agent}
        sent[number].append(one | {"release": release} | dict(*labels))
        bills[number] += cost / 1e6
    return sent, bills
