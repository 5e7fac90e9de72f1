// elmo_fast._text: the host's work on each token. `_text.pyi` names the Python that does the same.
// It uses Python's own C API, as a call through pybind11 costs more than a sentence does. Nothing
// here lets go of the GIL, and only `measure_run` can run Python code while it walks a list.

#include "already_split.h"
#include "characters.h"
#include "spelling.h"
#include "token_map.h"

namespace elmo_text {
namespace {

uint64_t process_seed;  // from Python's hash secret

template <PyObject* (*function)(PyObject*, PyObject*)>
PyObject* guarded(PyObject* self, PyObject* argument) {
  try {
    return function(self, argument);
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

template <typename Visit>
void for_each_item(PyObject* list, Visit visit) {
  if (PyList_Size(list) < 0) {
    PyErr_SetString(PyExc_TypeError, "expected a list");
    throw PythonError{};
  }
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); ++i) visit(PyList_GET_ITEM(list, i));
}

template <typename T>
PyObject* bytes_of(const std::vector<T>& values) {
  return PyByteArray_FromStringAndSize(reinterpret_cast<const char*>(values.data()),
                                       values.size() * sizeof(T));
}

PyObject* count_tokens(PyObject*, PyObject* text) {
  Py_ssize_t count = 0;
  with_characters(text, [&](auto* characters, Py_ssize_t length) {
    bool after_space = true;
    for (Py_ssize_t i = 0; i < length; ++i) {
      const bool space = Py_UNICODE_ISSPACE(characters[i]);
      count += after_space & !space;
      after_space = space;
    }
  });
  return PyLong_FromSsize_t(count);
}

PyObject* count_tokens_if_split(PyObject*, PyObject* text) {
  return PyLong_FromSsize_t(with_characters(text, [](auto* characters, Py_ssize_t length) {
    return count_if_split(characters, length);
  }));
}

PyObject* measure_run(PyObject*, PyObject* arguments) {
  PyObject *records, *counter;
  Py_ssize_t at, most_tokens, most_characters, tokens = 0, characters = 0;
  if (!PyArg_ParseTuple(arguments, "O!nOnn", &PyList_Type, &records, &at, &counter, &most_tokens,
                        &most_characters)) {
    return nullptr;
  }
  // The counter may be written in Python, so the list's size is read anew for each record.
  for (; 0 <= at && at < PyList_GET_SIZE(records); ++at) {
    PyObject* text = PyList_GET_ITEM(records, at);
    if (!PyUnicode_CheckExact(text)) break;
    const Py_ssize_t length = PyUnicode_GetLength(text);
    Py_INCREF(text);
    PyObject* counted = PyObject_CallOneArg(counter, text);
    Py_DECREF(text);
    const Py_ssize_t count = counted ? PyLong_AsSsize_t(counted) : -1;
    Py_XDECREF(counted);
    if (count < 0 && PyErr_Occurred()) return nullptr;
    if (count < 1 || count > most_tokens - tokens || length > most_characters - characters) break;
    tokens += count;
    characters += length;
  }
  return Py_BuildValue("nnn", at, tokens, characters);
}

PyObject* number_tokens(PyObject*, PyObject* sentences) {
  TokenMap distinct(process_seed);
  std::vector<int32_t> numbers;
  std::vector<int64_t> lengths;
  const auto add = [&](auto* start, Py_ssize_t length) {
    numbers.push_back(distinct.number_of(start, length, true));
  };
  for_each_item(sentences, [&](PyObject* sentence) {
    const size_t before = numbers.size();
    if (PyList_Check(sentence)) {
      for_each_item(sentence, [&](PyObject* token) { with_characters(token, add); });
    } else {
      for_each_token(sentence, add);
    }
    lengths.push_back(numbers.size() - before);
  });

  PyObject* strings = PyList_New(distinct.size());
  for (size_t i = 0; strings && i < distinct.size(); ++i) {
    PyObject* string =
        PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, distinct.characters(i), distinct.length(i));
    PyList_SET_ITEM(strings, i, string);
    if (!string) Py_CLEAR(strings);
  }
  return Py_BuildValue("NNN", strings, bytes_of(numbers), bytes_of(lengths));
}

PyObject* spell_tokens(PyObject*, PyObject* arguments) {
  PyObject* tokens;
  int width;
  if (!PyArg_ParseTuple(arguments, "O!i", &PyList_Type, &tokens, &width)) return nullptr;
  if (width < 3) return PyErr_Format(PyExc_ValueError, "a width of %d leaves no room", width);
  for_each_item(tokens, [](PyObject* token) { with_characters(token, [](auto*, Py_ssize_t) {}); });
  const Py_ssize_t size = PyList_GET_SIZE(tokens) * width * sizeof(int32_t);
  PyObject* ids = PyByteArray_FromStringAndSize(nullptr, size);
  if (!ids) return nullptr;
  auto* row = reinterpret_cast<int32_t*>(PyByteArray_AS_STRING(ids));
  for_each_item(tokens, [&](PyObject* token) {
    spell_token(token, row, width);
    row += width;
  });
  return ids;
}

// The Python type `TokenRows`. Its keys are strings or bytes, which never equal each other.
struct TokenRows {
  struct Kind {
    TokenMap numbers{process_seed};
    std::vector<int32_t> rows;  // by number
  };
  PyObject base;
  Kind* kinds;  // strings, then bytes

  // The key's row, or null for one that is absent.
  int32_t* row_of(PyObject* key, bool add) {
    Kind& kind = kinds[PyBytes_Check(key)];
    const auto look_up = [&](auto* start, Py_ssize_t length) {
      return kind.numbers.number_of(start, length, add);
    };
    if (add) kind.rows.resize(kind.numbers.size() + 1);
    const int32_t number =
        PyBytes_Check(key)
            ? look_up(reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(key)), PyBytes_GET_SIZE(key))
            : with_characters(key, look_up);
    return number < 0 ? nullptr : &kind.rows[number];
  }
};

TokenRows& rows_of(PyObject* self) { return *reinterpret_cast<TokenRows*>(self); }

PyObject* rows_new(PyTypeObject* type, PyObject*, PyObject*) {
  PyObject* self = type->tp_alloc(type, 0);
  try {
    if (self) rows_of(self).kinds = new TokenRows::Kind[2];
    return self;
  } catch (const std::bad_alloc&) {
    Py_DECREF(self);
    return PyErr_NoMemory();
  }
}

void rows_free(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  delete[] rows_of(self).kinds;
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* rows_find(PyObject* self, PyObject* keys) {
  std::vector<int32_t> rows;
  for_each_item(keys, [&](PyObject* key) {
    const int32_t* row = rows_of(self).row_of(key, false);
    rows.push_back(row ? *row : -1);
  });
  return bytes_of(rows);
}

PyObject* rows_add(PyObject* self, PyObject* arguments) {
  PyObject* keys;
  int first;
  if (!PyArg_ParseTuple(arguments, "Oi", &keys, &first)) return nullptr;
  uint32_t row = first;
  for_each_item(keys, [&](PyObject* key) { *rows_of(self).row_of(key, true) = row++; });
  Py_RETURN_NONE;
}

PyMethodDef rows_methods[] = {{"find", guarded<rows_find>, METH_O, nullptr},
                              {"add", guarded<rows_add>, METH_VARARGS, nullptr},
                              {}};
PyType_Slot rows_slots[] = {{Py_tp_new, reinterpret_cast<void*>(rows_new)},
                            {Py_tp_dealloc, reinterpret_cast<void*>(rows_free)},
                            {Py_tp_methods, rows_methods},
                            {}};
PyType_Spec rows_spec = {"elmo_fast._text.TokenRows", sizeof(TokenRows), 0, Py_TPFLAGS_DEFAULT,
                         rows_slots};

PyMethodDef methods[] = {{"count_tokens", guarded<count_tokens>, METH_O, nullptr},
                         {"count_if_split", guarded<count_tokens_if_split>, METH_O, nullptr},
                         {"measure_run", guarded<measure_run>, METH_VARARGS, nullptr},
                         {"number_tokens", guarded<number_tokens>, METH_O, nullptr},
                         {"spell_tokens", guarded<spell_tokens>, METH_VARARGS, nullptr},
                         {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_text", nullptr, -1, methods, {}, {}, {}, {}};

}  // namespace
}  // namespace elmo_text

PyMODINIT_FUNC PyInit__text() {
  PyObject* name = PyUnicode_FromString(elmo_text::rows_spec.name);
  if (!name) return nullptr;
  elmo_text::process_seed = PyObject_Hash(name);
  Py_DECREF(name);
  PyObject* module = PyModule_Create(&elmo_text::definition);
  PyObject* type = module ? PyType_FromSpec(&elmo_text::rows_spec) : nullptr;
  if (!type || PyModule_AddObjectRef(module, "TokenRows", type) < 0) Py_CLEAR(module);
  Py_XDECREF(type);
  return module;
}
