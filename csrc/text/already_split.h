// The test for text that the `words` tokenizer leaves as it is. `count_if_split_in_python`, in
// elmo_fast/text/words.py, does the same and explains the rules.

#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "characters.h"

namespace elmo_text {

inline bool is_digit(Py_UCS4 c) { return c - '0' < 10; }

// A letter or a digit of ASCII.
template <typename Character>
bool is_plain(Character c) {
  return (static_cast<Character>((c | 32) - 'a') < 26) | (static_cast<Character>(c - '0') < 10);
}

inline bool is_alphanumeric(Py_UCS4 c) { return c < 128 ? is_plain(c) : Py_UNICODE_ISALNUM(c); }

inline bool is_one_of(Py_UCS4 c, std::string_view marks) {
  return std::any_of(marks.begin(), marks.end(), [&](Py_UCS4 mark) { return mark == c; });
}

template <typename Character>
bool starts_with(const Character* word, Py_ssize_t length, std::string_view start) {
  return static_cast<size_t>(length) >= start.size() &&
         std::equal(start.begin(), start.end(), word, [](Py_UCS4 a, Py_UCS4 b) { return a == b; });
}

// Whether the word is a mark or a clitic that stands alone only in split text.
template <typename Character>
bool was_cut_off(const Character* word, Py_ssize_t length) {
  if (length == 1) return is_one_of(word[0], ".,:(\"");
  if (word[0] != '\'' && word[1] != '\'') return false;
  for (std::string_view clitic : {"n't", "'s", "'m", "'d", "'re", "'ve", "'ll"}) {
    if (static_cast<size_t>(length) == clitic.size() && starts_with(word, length, clitic)) {
      return true;
    }
  }
  return false;
}

// Whether the word has nothing to cut off, as "e-mail", "9:30", ":)" and most addresses have not.
template <typename Character>
bool is_whole(const Character* word, Py_ssize_t length) {
  const auto is_ascii_mark = [](Py_UCS4 c) { return c < 128 && !is_alphanumeric(c); };
  if (length == 1 || std::all_of(word, word + length, is_ascii_mark)) return true;
  if (!is_alphanumeric(word[0]) || !is_alphanumeric(word[length - 1])) return false;
  if (starts_with(word, length, "http://") || starts_with(word, length, "https://")) return true;
  for (Py_ssize_t i = 1; i + 1 < length; ++i) {
    const bool joins = is_alphanumeric(word[i]) ||
                       (is_one_of(word[i], "-./@_") && is_alphanumeric(word[i + 1])) ||
                       (is_one_of(word[i], ",:") && is_digit(word[i - 1]) && is_digit(word[i + 1]));
    if (!joins) return false;
  }
  return true;
}

// Python looks a space up in a table. Arithmetic lets the compiler test 16 characters at once.
inline bool is_space(Py_UCS1 c) {
  return (static_cast<Py_UCS1>(c - 9) < 5) | (static_cast<Py_UCS1>(c - 28) < 5) | (c == 0x85) |
         (c == 0xa0);
}

template <typename Character>
bool is_space(Character c) {
  return Py_UNICODE_ISSPACE(c);
}

// The number of words if the text is already split, or else -1.
template <typename Character>
Py_ssize_t count_if_split(const Character* text, Py_ssize_t length) {
  while (length > 0 && is_space(text[length - 1])) --length;
  if (length == 0) return 0;
  Py_ssize_t end = length;
  while (end > 0 && is_one_of(text[end - 1], ".!?,\")")) --end;
  if (0 < end && end < length && is_alphanumeric(text[end - 1])) return -1;

  // The inner loop has no branch, and counts in one byte, so that it can be vectorised.
  Py_ssize_t count = !is_space(text[0]);
  uint8_t has_comma_in_word = 0, has_mark_in_word = 0;
  for (Py_ssize_t start = 1; start < length; start += 256) {
    uint8_t words = 0;
    for (Py_ssize_t i = start, stop = std::min(start + 256, length); i < stop; ++i) {
      const uint8_t after_space = is_space(text[i - 1]), space = is_space(text[i]);
      words += after_space & (space ^ 1);
      has_comma_in_word |= (text[i] == ',') & (after_space ^ 1);
      has_mark_in_word |=
          (after_space | space | (int{is_plain(text[i - 1])} & int{is_plain(text[i])})) ^ 1;
    }
    count += words;
  }
  if (!has_mark_in_word) return count;
  for (Py_ssize_t i = 1; has_comma_in_word && i + 1 < length; ++i) {
    if (text[i] == ',' && is_alphanumeric(text[i - 1]) && is_space(text[i + 1])) return -1;
  }
  // A lone stop at the end settles most of the others. The rest are read word by word.
  if (length > 1 && text[length - 1] == '.' && text[length - 2] == ' ') return count;
  bool has_lone_mark = false, all_are_whole = true;
  for_each_word(text, length, [&](const Character* word, Py_ssize_t size) {
    if (has_lone_mark || std::all_of(word, word + size, is_plain<Character>)) return;
    has_lone_mark = was_cut_off(word, size);
    all_are_whole = all_are_whole && is_whole(word, size);
  });
  return has_lone_mark || all_are_whole ? count : -1;
}

}  // namespace elmo_text
