"""Serialized trees that every supported XGBoost reads alike.

XGBoost 3.0 silently ignores two things in the form that later versions write, and they all read its own form:
`base_score` as a list, such as "[4.7E-2]", and DART's `weight_drop` inside the model of a `gbtree` booster.
"""

import re

# In XGBoost's Universal Binary JSON, a key is `L`, its length in 8 big-endian bytes, and its bytes. A string is `S`
# and then the same. No object states its size, so one value can be replaced without touching the rest.
_BASE_SCORE_LIST = re.compile(rb"base_scoreSL.{8}\[([^\],]+)\]", re.DOTALL)


def _encode_key(key: bytes) -> bytes:
    return b"L" + len(key).to_bytes(8) + key


def _encode_name(name: bytes) -> bytes:
    return _encode_key(b"name") + b"S" + _encode_key(name)


def _move_tree_weights(serialized: bytes) -> bytes:
    """Return `serialized` with the `weight_drop` that ends a `gbtree` model, if any, in a `dart` booster around it."""
    weights_start = serialized.rfind(_encode_key(b"weight_drop"))
    booster_end = b"}" + _encode_name(b"gbtree") + b"}"
    weights_end = serialized.rfind(booster_end)
    if not 0 <= weights_start < weights_end:
        return serialized
    header, key, model = serialized[:weights_start].partition(_encode_key(b"gradient_booster") + b"{")
    gbtree = _encode_key(b"gbtree") + b"{" + model + booster_end
    dart = gbtree + _encode_name(b"dart") + serialized[weights_start:weights_end] + b"}"
    return header + key + dart + serialized[weights_end + len(booster_end) :]


def make_portable(serialized: bytes) -> bytes:
    """Return a booster's Universal Binary JSON, `serialized`, in the form that XGBoost 3.0 writes."""
    return _BASE_SCORE_LIST.sub(lambda match: b"base_scoreS" + _encode_key(match[1]), _move_tree_weights(serialized))
