"""The worker's protocol: one JSON object per line, in both directions."""

from __future__ import annotations

import json
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TextIO

from monai_weaksup.errors import InputError
from monai_weaksup.io import load_json
from monai_weaksup.memory import OUT_OF_MEMORY, is_out_of_memory

PROTOCOL = 1
"""Changes whenever an older extension could misunderstand this worker."""

Message = dict[str, Any]
Action = Callable[..., Iterator[Message]]
"""Takes a request's arguments. It yields any number of `{"stage": text}`, and then `{"result": object}`."""


class NeedsConsentError(Exception):
    """An action would change what exists. The message asks whether it may."""


def serve(actions: Mapping[str, Action], requests: Iterable[str], replies: TextIO, **greeting: Any) -> None:
    """Announce the protocol, and then answer each request. No failure of a request ends this.

    Args:
        actions: What a request's `action` may name. Its other keys are the arguments.
        requests: Lines of JSON.
        replies: Gets each request's stages, and then one `result`, `question` or `error`.
        greeting: Further keys of the first message.
    """
    print(json.dumps({"protocol": PROTOCOL, **greeting}), file=replies, flush=True)
    for line in requests:
        for message in _answer(actions, line):
            print(json.dumps(message), file=replies, flush=True)


def _answer(actions: Mapping[str, Action], line: str) -> Iterator[Message]:
    try:
        arguments = load_json(line)
        yield from actions[arguments.pop("action")](**arguments)
    except NeedsConsentError as question:
        yield {"question": str(question)}
    except InputError as error:
        yield {"error": str(error)}
    except Exception as error:  # A bundle is code, and may raise anything.
        cause = str(error).strip().partition("\n")[0]
        failure = f"The worker failed. {type(error).__name__}: {cause}"
        yield {
            "error": OUT_OF_MEMORY if is_out_of_memory(error) else failure,
            "details": traceback.format_exc(),
        }
