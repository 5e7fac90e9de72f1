// The test for text that the `words` tokenizer leaves as it is. `count_if_split_in_python`, in
// elmo_fast/text/words.py, does the same and explains the rules.

#pragma once

#include <cstring>

#include "characters.h"

namespace elmo_text {

inline bool is_alphanumeric(Py_UCS4 c) {
  return c < 128 ? (c | 32) - 'a' < 26 || c - '0' < 10 : Py_UNICODE_ISALNUM(c);
}

inline bool is_one_of(Py_UCS4 c, const char* marks) {
  return c > 0 && c < 128 && std::strchr(marks, static_cast<int>(c));
}

// Whether every word is either all marks, as ":)" is, or has only single joining marks between its
// letters and digits, as "e-mail" and "3.5" have.
template <typename Character>
bool has_nothing_to_cut(const Character* text, Py_ssize_t length) {
  bool has_letter = false, has_mark = false;
  for (Py_ssize_t i = 0; i < length; ++i) {
    if (Py_UNICODE_ISSPACE(text[i])) {
      has_letter = has_mark = false;
    } else if (is_alphanumeric(text[i])) {
      has_letter = true;
    } else {
      has_mark |= !(has_letter && i + 1 < length && is_alphanumeric(text[i + 1]) &&
                    is_one_of(text[i], "-./@_"));
    }
    if (has_letter && has_mark) return false;
  }
  return true;
}

// The number of words if the text is already split, or else -1.
template <typename Character>
Py_ssize_t count_if_split(const Character* text, Py_ssize_t length) {
  while (length > 0 && Py_UNICODE_ISSPACE(text[length - 1])) --length;
  const auto is_gap = [&](Py_ssize_t i) {
    return i < 0 || i >= length || Py_UNICODE_ISSPACE(text[i]);
  };
  if (length > 1 && is_alphanumeric(text[length - 2]) && is_one_of(text[length - 1], ".!?")) {
    return -1;
  }
  Py_ssize_t count = 0;
  bool after_space = true, has_lone_mark = false;
  for (Py_ssize_t i = 0; i < length; ++i) {
    const Py_UCS4 c = text[i];
    const bool space = Py_UNICODE_ISSPACE(c);
    if (c == ',' || c == '.') {
      if (is_gap(i + 1)) {
        if (c == ',' && !after_space && is_alphanumeric(text[i - 1])) return -1;
        has_lone_mark |= after_space;
      }
    } else if (c == '\'' && i + 1 < length && is_gap(i + 2)) {
      has_lone_mark |= after_space ? is_one_of(text[i + 1], "smd")
                                   : text[i - 1] == 'n' && text[i + 1] == 't' && is_gap(i - 2);
    }
    count += after_space & !space;
    after_space = space;
  }
  return has_lone_mark || has_nothing_to_cut(text, length) ? count : -1;
}

}  // namespace elmo_text
