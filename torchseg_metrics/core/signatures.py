"""Signatures and docstrings that list every option, from the one place where each is declared."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import Field, fields
from inspect import Parameter
from typing import Any, TypeVar

from torchseg_metrics._inputs import Config

Documented = TypeVar("Documented", bound=Callable[..., Any])

_MASKS = {"preds": "Labels or float scores, as a batch or a list of images.", "target": "Labels, likewise."}
_WIDTH = 108


def documented(*owners: Any, implied: Any = Config) -> Callable[[Documented], Documented]:
    """Complete a function, or a class's constructor, with the options that the dataclasses `owners` declare.

    Its `**options` gives way to the input options and the `implied` ones that it does not spell out.
    """

    def complete(subject: Documented) -> Documented:
        function: Any = subject.__init__ if isinstance(subject, type) else subject  # type: ignore[misc]
        declared = {
            field.name: field for owner in (Config, implied, *owners) for field in fields(owner) if field.metadata
        }
        signature = inspect.signature(function)
        spelled = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        for parameter in spelled:
            field = declared.get(parameter.name)
            if field and repr(parameter.default) != repr(field.default):
                raise TypeError(f"{subject.__name__}'s default for {field.name} is not the declared {field.default!r}.")
        others = {field.name: field for owner in (Config, implied) for field in fields(owner) if field.metadata}
        parameters = [
            *spelled,
            *(_parameter(field) for name, field in others.items() if name not in signature.parameters),
        ]
        function.__signature__ = signature.replace(parameters=parameters)
        meanings = _MASKS | {name: field.metadata.get("meaning", "") for name, field in declared.items()}
        entries = (f"{each.name}: {meanings[each.name]}" for each in parameters if each.name in meanings)
        subject.__doc__ = _with_arguments(inspect.cleandoc(subject.__doc__ or ""), entries)
        return subject

    return complete


def _parameter(field: Field[Any]) -> Parameter:
    return Parameter(field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)


def _with_arguments(text: str, entries: Iterable[str]) -> str:
    """A docstring with more entries in its Args section, which comes before the other sections."""
    lines = "\n".join(
        textwrap.fill(entry, _WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8) for entry in entries
    )
    if own := re.search(r"^Args:\n(?:    .*\n?)+", text, re.MULTILINE):
        return f"{text[: own.end()].rstrip()}\n{lines}\n{text[own.end() :]}"
    start = section.start() if (section := re.search(r"^[A-Z]\w+:$", text, re.MULTILINE)) else len(text)
    return f"{text[:start].rstrip()}\n\nArgs:\n{lines}\n\n{text[start:]}".rstrip()
