"""Every public function of these two modules is a filter: `{% load formatting %}`."""

from inspect import getmembers, isfunction

from django import template
from django.utils import timezone

from dashboard import formatting
from dashboard.buckets import day_start
from prefixwatch.wording import amounts

register = template.Library()

for module in (amounts, formatting):
    for name, function in getmembers(module, isfunction):
        if function.__module__ == module.__name__ and not name.startswith("_"):
            register.filter(function)

register.simple_tag(lambda: day_start(timezone.now()), name="day_start")
