"""Grammars that make a model write valid calls and answers. numpy and llguidance load with the first sampler."""

from .constraint import Constraint, constrain, json_schema_to_gbnf
from .triggers import GrammarTrigger, sampler_triggers

__all__ = ["Constraint", "GrammarTrigger", "constrain", "json_schema_to_gbnf", "sampler_triggers"]
