"""The one reading of a JSON Schema, which the grammar, the parser, the request adapter and validation all use.

`keywords` says what one subschema's keywords mean, slips included. `document` follows references. `expansion` takes the
combinators apart into `Clause`s. `patterns` reads regular expressions. `validation` checks a value. `work` counts what
all that costs.
"""

from .clause import Clause
from .document import Document, Subschema
from .expansion import Expander
from .keywords import JSON_TYPES, KEYWORDS, KINDS, NUMBERS, children, exact, kinds_named, type_of
from .validation import Validator, first_fault, may_match
from .values import check_depth
from .work import Budget, Walk

__all__ = [
    "JSON_TYPES",
    "KEYWORDS",
    "KINDS",
    "NUMBERS",
    "Budget",
    "Clause",
    "Document",
    "Expander",
    "Subschema",
    "Validator",
    "Walk",
    "check_depth",
    "children",
    "exact",
    "first_fault",
    "kinds_named",
    "may_match",
    "type_of",
]
