"""What the names of a table's columns mean, in English, German, French, Italian and Spanish."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

UNITS = {
    "m": r"m|met(er|re|ro)s?|metri",
    "mm": r"mm|millimet(er|re)s?",
    "cm": r"cm",
    "ft": r"ft|feet|foot|ift",
    "usft": r"usft|ftus|sft",
    "s": r"s|secs?|seconds?|sek(unden)?",
    "ms": r"ms|msec|millis(econds)?",
    "us": r"us|usec|micros(econds)?",
    "ns": r"ns|nsec|nanos(econds)?",
    "min": r"min|minutes",
    "gon": r"gons?|grads|gradians?",  # "Grad" and "grad" mean degrees in German, gon in English
    "deg": r"deg|degrees?|degres|gradi|grados",
    "dms": r"dms|d*mmss|gms",
    "rad": r"rad|radians?",
    "mil": r"mils?",
}
# The first form that fits counts.
ROLES = {
    "east": r"e|east(ing)?s?|ost(wert)?|rechts(wert)?|rw|este?",
    "north": r"n|north(ing)?s?|nord(wert)?|hoch(wert)?|hw|norte",
    "height": r"h|u|up|(ortho\w*|ellips\w*)?(height|ho?e?he)|elev(ation)?|el|rl|level|alt(itude?)?"
    r"|hauteur|cot[ae]|quota|altezza|altura|elevacion",
    **{axis: f"[tp]?{axis}" for axis in "xyz"},
    **{f"q{axis}": f"(q|quat|orientation|rotation){axis}" for axis in "xyzw"},
    "hz": r"(hz|ha|hor(iz(ontal)?)?|az(imut[h]?)?|bearing)(angle|winkel|richtung)?|richtung"
    r"|ang(le|olo|ulo)(h|hz|h?ori[z]+ontale?)",
    "zenith": r"(v|vz|va|za|vert(i[ck]al)?|zenith?)(angle|winkel|distanz)?"
    r"|ang(le|olo|ulo)(v|verticale?|[zc]enith?ale?)",
    "slope": r"sd|s?dist(ance|anz|anza|ancia)?|slope(dist(ance)?)?|range|strecke"
    r"|schrae?g(distanz|strecke)|dist(ance|anza|ancia)inclin(ee|ata|ada)",
    "reflector": r"hr|th|(reflector|target|prism)(height|ht)|reflektorho?e?he|zielho?e?he",
    "id": r"(pt|pkt|punkt|punto)?(id|no|nr|num(ber|mer|ero)?|name)|pt|punkt|punto|index|.*seq",
    "fraction": r"(header)?(stamp)?(nsecs?|nanosec)",
    "stamp": r"headerstamp(secs?)?",
    "date": r"date|datum|data|fecha|day|tag",
    "time": r"t|ts|secs?|seconds|sekunden|epoch|utc|gpst|(date)?heure|temps|(data)?ora(rio)?"
    r"|(fecha)?hora|tempo|tiempo|horodatage|.*(time|stamp|zeit).*",
}
_FILLER = re.compile(
    r"field|pose|pos|position|point|translation|transform|coord\w*|koord\w*|prism|target"
    r"|local|grid|utm|in|rs|r|p|wert"
)


class Name(NamedTuple):
    role: str  # a key of ROLES, or ""
    unit: str  # a key of UNITS, or ""
    spelt_out: bool  # "Northing" beats "N", which may be a point's number


def _key(forms: dict[str, str], word: str) -> str:
    return next((key for key, form in forms.items() if re.fullmatch(form, word)), "")


def _words(text: str) -> list[str]:
    text = text.lower().replace("°", " deg").replace("\u00b5", "u").replace("\u03bc", "u")
    return re.findall(
        r"[a-z0-9]+", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
    )


def unit_of(text: str) -> str:
    words = _words(text)
    return _key(UNITS, "".join(words)) or next(filter(None, (_key(UNITS, w) for w in words)), "")


@lru_cache(maxsize=1024)
def name_of(cell: str) -> Name:
    label, remark = re.split(r"[(\[]|$", cell[:80], maxsplit=1)
    words, unit = _words(label), unit_of(remark)
    if len(words) > 1 and not words[-1].startswith(("nsec", "nanosec")):
        last = _key(UNITS, words[-1])
        words, unit = (words[:-1], last) if last else (words, unit)
    core = [word for word in words if not _FILLER.fullmatch(word)]
    whole, bare = _key(ROLES, "".join(words)), _key(ROLES, "".join(core))
    role = bare if whole in ("", "time") and bare else whole
    # "X (north)" and "Y Rechtswert": the compass counts, not the letter.
    said = {_key(ROLES, word) for word in core + _words(remark)}
    if said & {*"xyz"} and len(compass := said & {"east", "north", "height"}) == 1:
        role = compass.pop()
    return Name(role, unit, len("".join(core)) > 1)


def known_names(cells: list[str]) -> int:
    """How many different things these cells name."""
    return len({name_of(cell).role for cell in cells} - {""})
