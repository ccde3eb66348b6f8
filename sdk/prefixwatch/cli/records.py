"""Splits a stream into records, one at a time, whichever way it lays out its JSON."""

import gzip
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from prefixwatch.wire.fingerprinter import MAX_BODY

MAX_RECORD = 2 * MAX_BODY
_TOO_LONG = f"longer than {MAX_RECORD // 2**20} MB"
_CHUNK = 2**20
_HEAD = 4096
_HAR = re.compile(r'\s*\{\s*"log"\s*:\s*\{\s*"(version|creator|browser|pages|entries|comment|_\w+)"')
# An array, or an object whose first line leaves it open and is not followed by another object.
_NOT_LINES = re.compile(r'\s*(\[\s*[{\]]|\{([^\n]*[,{\[])?[ \t\r]*\n\s*"|\{[^\n]*\n[ \t]+["\]}])')
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_LONGEST_TOKEN = len(r"\ud83d\ude00")


class Record(Struct, frozen=True, gc=False):
    line: int
    data: bytes
    har_entry: int = 0
    """Its place among a HAR file's entries, from 1; 0 for an exchange."""
    error: str = ""
    """Why there is no data."""


def read_records(file: io.BufferedIOBase) -> Iterator[Record]:
    """Leaves the file open. Raises what reading, unzipping and decoding raise."""
    buffered = io.BufferedReader(_Borrowed(file), _CHUNK)
    stream = gzip.GzipFile(fileobj=buffered) if buffered.peek(2).startswith(b"\x1f\x8b") else buffered
    head = stream.peek(_HEAD)[:_HEAD]
    encoding = json.detect_encoding(head)
    opening = head.decode(encoding, "ignore")
    text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="\n")
    is_har = bool(_HAR.match(opening))
    if is_har or _NOT_LINES.match(opening):
        yield from _Document(text).records(is_har)
    elif encoding == "utf-8":
        yield from _lines(stream.readline)
    else:
        yield from _lines(lambda limit: _as_bytes(text.readline(limit)))


def _lines(readline: Callable[[int], bytes]) -> Iterator[Record]:
    number = 0
    while line := readline(MAX_RECORD):
        number += 1
        if len(line) >= MAX_RECORD:
            yield Record(number, b"", error=f"the line is {_TOO_LONG}")
            while line and not line.endswith(b"\n"):
                line = readline(_CHUNK)
        elif not line.isspace():
            yield Record(number, line)


def _as_bytes(text: str) -> bytes:
    """Bytes that were not text come back as they were, so that only their own record is refused."""
    return text.encode(errors="surrogateescape")


class _Borrowed(io.RawIOBase):
    """Fills each read, so that a pipe shows as much of its start as a file does, and does not close the file."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(buffer)


class _Broken(Exception):
    def __init__(self, reason: str, lines_on: int = 0, *, between_values: bool = False) -> None:
        super().__init__(reason)
        self.lines_on = lines_on
        self.between_values = between_values


class _Document:
    """Walks JSON that is not one record a line. Records keep their bytes, so they are judged as a line would be."""

    # Only where a value ends matters here, so numbers of any length are left as text.
    _decoder = json.JSONDecoder(parse_int=str, parse_float=str)

    def __init__(self, text: io.TextIOBase) -> None:
        self._text = text
        self._buffer = ""
        self._at = 0
        self._line = 1
        self._indent = ""

    def records(self, is_har: bool) -> Iterator[Record]:
        while first := self._peek():
            try:
                if is_har:
                    yield from self._har()
                elif first == "[":
                    yield from (self._record() for _ in self._members("[", "]"))
                elif first in ",]":  # what is left of an array that had a fault
                    self._expect(first)
                else:
                    yield self._record()
            except _Broken as error:
                line = self._line + error.lines_on
                if is_har or not self._resume(stay=error.between_values):
                    yield Record(line, b"", error=f"{error}; the rest of the file was not read")
                    return
                yield Record(line, b"", error=str(error))

    def _resume(self, *, stay: bool) -> bool:
        """Moves on to the next object that opens a line as far in as the last record did."""
        if stay and self._peek() == "{":
            return True
        opening = f"\n{self._indent}{{"
        while (found := self._buffer.find(opening, self._at)) < 0:
            self._advance(max(self._at, len(self._buffer) - len(opening)))
            if not self._read_more():
                return False
        self._advance(found)
        return True

    def _har(self) -> Iterator[Record]:
        for _ in self._field("log"):
            for _ in self._field("entries"):
                yield from (self._record(number) for number, _ in enumerate(self._members("[", "]"), 1))

    def _field(self, name: str) -> Iterator[None]:
        """Walks an object, stopping in front of the value of `name`."""
        for _ in self._members("{", "}"):
            key = self._value()
            self._expect(":")
            if key == f'"{name}"':
                yield
            else:
                self._value()

    def _members(self, opener: str, closer: str) -> Iterator[None]:
        """Walks an array or object, stopping in front of each member."""
        self._expect(opener)
        while self._peek() != closer:
            yield
            if self._peek() != closer:
                self._expect(",")
        self._expect(closer)

    def _record(self, har_entry: int = 0) -> Record:
        self._peek()
        return Record(self._line, _as_bytes(self._value()), har_entry)

    def _value(self) -> str:
        self._peek()
        while True:
            try:
                end = self._decoder.raw_decode(self._buffer, self._at)[1]
            except RecursionError:
                raise _Broken("JSON is nested too deeply") from None
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos + _LONGEST_TOKEN >= len(self._buffer)
                if not (cut and self._read_more()):
                    reason = error.msg.removesuffix(" at").removesuffix(" starting")
                    raise _Broken(f"not valid JSON: {reason}", self._buffer.count("\n", self._at, error.pos)) from None
            else:
                if end + _LONGEST_TOKEN < len(self._buffer) or not self._read_more():  # a number may go on
                    return self._advance(end)

    def _expect(self, character: str) -> None:
        if (found := self._peek()) != character:
            reason = f"not valid JSON: expected `{character}`" if found else "the JSON is cut short"
            raise _Broken(reason, between_values=True)
        self._at += 1

    def _peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            if space := _SPACE.match(self._buffer, self._at):
                _, new_line, indent = self._advance(space.end()).rpartition("\n")
                self._indent = indent if new_line else self._indent
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _advance(self, end: int) -> str:
        passed, self._at = self._buffer[self._at : end], end
        self._line += passed.count("\n")
        return passed

    def _read_more(self) -> bool:
        pending = len(self._buffer) - self._at
        if pending > MAX_RECORD:
            raise _Broken(f"the value is {_TOO_LONG}")
        if more := self._text.read(max(_CHUNK, pending)):  # doubling keeps a long value's time linear
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)
