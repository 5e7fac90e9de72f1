// Reading the characters of a Python string in place, with no copy.

#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

namespace elmo_text {

struct PythonError {};  // the error is already set

// Calls `visit(characters, length)` with the string's own character type.
template <typename Visit>
auto with_characters(PyObject* text, Visit visit) {
  // This checks the type, and before Python 3.12 it readies the characters too.
  const Py_ssize_t length = PyUnicode_GetLength(text);
  if (length < 0) throw PythonError{};
  switch (PyUnicode_KIND(text)) {
    case PyUnicode_1BYTE_KIND:
      return visit(PyUnicode_1BYTE_DATA(text), length);
    case PyUnicode_2BYTE_KIND:
      return visit(PyUnicode_2BYTE_DATA(text), length);
    default:
      return visit(PyUnicode_4BYTE_DATA(text), length);
  }
}

// Calls `visit(characters, length)` for each run of characters between spaces.
template <typename Character, typename Visit>
void for_each_word(const Character* at, Py_ssize_t length, Visit visit) {
  for (auto* end = at + length; at < end;) {
    auto* start = at;
    while (at < end && !Py_UNICODE_ISSPACE(*at)) ++at;
    if (at > start) visit(start, at - start);
    if (at < end) ++at;
  }
}

// Calls `visit(characters, length)` for each of `text.split()`.
template <typename Visit>
void for_each_token(PyObject* text, Visit visit) {
  with_characters(text, [&](auto* at, Py_ssize_t length) { for_each_word(at, length, visit); });
}

}  // namespace elmo_text
