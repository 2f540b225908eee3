"""Keep credentials out of any text that is shown."""

import re

MASK = "***"
# A name that ends so holds a credential. `max_tokens` and `--tokenizer` do not.
_NAME = (
    r"(?:token|(?:api|access|secret|private)[-_]?key(?:_id)?|secret|passw(?:or)?d|signature|sig"
    r"|auth(?:orization)?|credentials?)"
)
_QUOTED_OR_BARE = r"""\[[^\]\n]{0,4096}\]|"[^"\n]*"|'[^'\n]*'|[^\s,&"'}]+"""
_LEADS_TO_A_SECRET = (
    rf"""((?<![a-z]){_NAME}(?:=|["']: ?))(?:{_QUOTED_OR_BARE})""",
    r"""(--(?:api[-_]key|hf[-_]token)[ "',]++)[^\s"']+""",
    r"(\bbearer )[\w.~+/=-]{8,}",
    r"(://)[^/\s@]+(?=@)",
    r"()\b(?:hf_[a-z0-9]{20,}|(?:sk|nvapi)-[\w-]{16,}|gh[pousr]_\w{20,})",
)


def redact(text: str) -> str:
    for pattern in _LEADS_TO_A_SECRET:
        text = re.sub(pattern, _masked, text, flags=re.IGNORECASE)
    return text


def names_a_secret(name: str) -> bool:
    return bool(re.search(rf"(?<![a-z]){_NAME}$", name, re.IGNORECASE))


def _masked(match: re.Match[str]) -> str:
    lead = match[1]
    return f'{lead}"{MASK}"' if ":" in lead[-2:] else lead + MASK
