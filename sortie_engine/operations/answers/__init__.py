"""The types of the operations' answers.

They are `TypedDict`s, so an answer is plain JSON that is never validated at request time. mypy
checks it where a view builds it, and the OpenAPI description is made from the same types. The
docstrings and notes here are therefore published: write them for someone who calls the API.

A class whose name ends in `Fields` is a group of members that others inherit. mypy allows `**` in
a dict only if every optional member could come from one, so optional members get such a group.
"""
