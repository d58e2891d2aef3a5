"""Gathers what `resolve` needs to know, by looking and by trying."""

from dataclasses import replace

from pu_lightning import ranks
from pu_lightning.data.cache import Cache
from pu_lightning.data.splits import Split
from pu_lightning.recipes.plan import Plan
from pu_lightning.run.facts import Facts, Hardware
from pu_lightning.run.resolution import is_open_to_trial, resolve
from pu_lightning.run.settings import Settings
from pu_lightning.run.trial import try_against_pixels


def make_plan(settings: Settings, train: Split, cache: Cache) -> tuple[Plan, Facts]:
    hardware = ranks.from_first(Hardware.detect(settings.trainer.accelerator))  # Nodes may differ, but not their plans.
    facts = Facts.of(train, settings)
    plan = resolve(settings, facts, hardware)
    if is_open_to_trial(settings, plan):
        facts = replace(facts, trial=try_against_pixels(plan, facts, train, cache))
        plan = resolve(settings, facts, hardware)
    return plan, facts
