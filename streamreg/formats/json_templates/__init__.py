"""Reads JSON by matching the bytes between values, which a topic's messages have in common.

The learner cuts messages that the JSON library has accepted into *steps*: the literal bytes up to
the next value, and where that value goes. A step leads from one *state*, the objects and arrays
that are open, to another. So any sequence of steps is valid JSON, whatever the order of its keys or
the length of its arrays, and the matcher needs to read only scalars.
"""
