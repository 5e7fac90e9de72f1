// elmo_fast._cpu: checks each buffer, releases the GIL, and forwards. It needs no libtorch.

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <optional>

#include "checks.h"
#include "gil.h"
#include "instruction_sets.h"
#include "lstm.h"
#include "probes.h"
#include "softmax.h"
#include "token_encoder.h"
#include "training.h"

namespace py = pybind11;
using namespace py::literals;

namespace elmo_fast::cpu {
namespace {

constexpr py::ssize_t kAny = -1;
using Shape = std::vector<py::ssize_t>;

template <typename T>
const T* strided_data(const py::array& array, const std::string& name, const Shape& shape) {
  if (!array.dtype().equal(py::dtype::of<T>())) {
    throw py::type_error(name + " must be " + std::string(py::str(py::dtype::of<T>())));
  }
  bool fits = array.ndim() == static_cast<py::ssize_t>(shape.size());
  std::string wanted;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    fits = fits && array.shape(axis) <= INT32_MAX &&
           (shape[axis] == kAny || array.shape(axis) == shape[axis]);
    wanted += (axis ? ", " : "") + (shape[axis] == kAny ? "any" : std::to_string(shape[axis]));
  }
  if (!fits) {
    throw py::value_error(name + " has shape " + std::string(py::str(array.attr("shape"))) +
                          ", but must have (" + wanted + ")");
  }
  if (!(array.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_)) {
    throw py::value_error(name + " must be aligned");
  }
  return static_cast<const T*>(array.data());
}

template <typename T>
const T* data(const py::array& array, const std::string& name, const Shape& shape) {
  const T* start = strided_data<T>(array, name, shape);
  if (!(array.flags() & py::array::c_style)) throw py::value_error(name + " must be contiguous");
  return start;
}

float* target(const py::array& array, const std::string& name, const Shape& shape) {
  if (!array.writeable()) throw py::value_error(name + " must be writeable");
  return const_cast<float*>(data<float>(array, name, shape));
}

MatrixView view_of(const py::array& array, const std::string& name, const Shape& shape) {
  const float* values = strided_data<float>(array, name, shape);
  return {values, static_cast<int>(array.shape(0)), static_cast<int>(array.shape(1)),
          array.strides(0) / 4, array.strides(1) / 4};
}

// Indices are copied, or another thread could change them after they have been checked.
template <typename T>
std::vector<T> copy(const py::array& array, const std::string& name, const Shape& shape) {
  const T* start = data<T>(array, name, shape);
  return {start, start + array.size()};
}

Precision precision_of(const std::string& name) {
  if (name == "float32") return kFloat32;
  if (name == "float24") return kFloat24;
  if (name == "bfloat16") return kBfloat16;
  if (name == "int16") return kInt16;
  require(name == "int8", "the precision must be float32, float24, bfloat16, int16 or int8");
  return kInt8;
}

// Packs the matrices of one model side by side. It keeps the GIL, which guards its arena.
struct Packer {
  const Kernels& kernels;
  std::shared_ptr<Arena> arena = std::make_shared<Arena>();
};

SharedMatrix pack(Packer& packer, const py::array& weights, const std::optional<py::array>& bias,
                  const std::string& precision, int gates, int threads) {
  const MatrixView view = view_of(weights, "weights", {kAny, kAny});
  return std::make_shared<Matrix>(packer.kernels, precision_of(precision), view,
                                  bias ? data<float>(*bias, "bias", {view.outputs}) : nullptr,
                                  gates, packer.arena, Team(threads));
}

py::array_t<float> unpack(const Matrix& matrix, int threads) {
  py::array_t<float> weights(Shape{matrix.outputs(), matrix.inputs()});
  float* values = weights.mutable_data();
  without_gil(threads, [&](Team& team) { matrix.unpack(values, team); });
  return weights;
}

py::array_t<float> multiply(const Matrix& matrix, const py::array& rows) {
  const float* values = data<float>(rows, "rows", {kAny, matrix.inputs()});
  py::array_t<float> products(Shape{rows.shape(0), matrix.outputs()});
  matrix.multiply_plainly(values, rows.shape(0), products.mutable_data());
  return products;
}

TokenEncoder make_token_encoder(const py::array& table, std::vector<SharedMatrix> filters,
                                bool use_tanh, std::vector<SharedMatrix> highways,
                                SharedMatrix projection) {
  std::vector<float> values = copy<float>(table, "table", {kAny, kAny});
  return TokenEncoder(std::move(values), table.shape(1), std::move(filters), use_tanh,
                      std::move(highways), std::move(projection));
}

py::array_t<float> encode(const TokenEncoder& encoder, const py::array& characters,
                          const py::array& words, int threads) {
  TokenCall call{};
  call.characters = copy<int32_t>(characters, "characters", {kAny, kAny});
  call.tokens = characters.shape(0);
  call.token_width = characters.shape(1);
  call.words = data<float>(words, "words", {call.tokens, encoder.word_dim()});
  encoder.check(call);
  py::array_t<float> vectors(Shape{call.tokens, encoder.width()});
  call.vectors = vectors.mutable_data();
  without_gil(threads, [&](Team& team) { encoder.run(call, team); });
  return vectors;
}

BiLstm make_bilstm(const std::vector<std::array<SharedMatrix, 3>>& matrices, bool residual,
                   float cell_clip, float projection_clip, int64_t table_bytes) {
  std::vector<LstmWeights> weights;
  for (const auto& [input, recurrent, projection] : matrices) {
    weights.push_back({input, recurrent, projection});
  }
  return BiLstm(std::move(weights), {residual, cell_clip, projection_clip, table_bytes});
}

py::tuple run_bilstm(const BiLstm& lstm, const py::array& vectors, const py::array& step_rows,
                     const py::array& tokens, const py::array& hidden, const py::array& cell,
                     bool keep_state, int threads) {
  LstmCall call{};
  call.vectors = data<float>(vectors, "vectors", {kAny, lstm.width()});
  call.vector_count = vectors.shape(0);
  call.step_rows = copy<int32_t>(step_rows, "step_rows", {kAny});
  call.tokens = copy<int32_t>(tokens, "tokens", {2, kAny});
  call.hidden = data<float>(hidden, "hidden", {kAny, 2, kAny, lstm.width()});
  call.layers = hidden.shape(0);
  call.state_rows = hidden.shape(2);
  call.cell = data<float>(cell, "cell", {call.layers, 2, call.state_rows, lstm.cells()});
  lstm.check(call);

  const auto result = [&](py::ssize_t rows, py::ssize_t width, float*& start) {
    py::array_t<float> array(Shape{call.layers, 2, rows, width});
    start = array.mutable_data();
    return array;
  };
  const auto outputs = result(tokens.shape(1), lstm.width(), call.outputs);
  py::object state = py::none();
  if (keep_state) {
    state = py::make_tuple(result(call.step_rows[0], lstm.width(), call.last_hidden),
                           result(call.step_rows[0], lstm.cells(), call.last_cell));
  }
  const LstmWork work = without_gil(threads, [&](Team& team) { return lstm.run(call, team); });
  return py::make_tuple(outputs, state,
                        py::make_tuple(work.input, work.recurrent, work.projection));
}

py::array_t<float> run_softmax(const std::string& isa, const py::array& vectors,
                               const py::array& weights, const py::array& biases, int threads) {
  SoftmaxCall call{};
  call.weights = data<float>(weights, "weights", {kAny, kAny});
  call.words = weights.shape(0);
  call.width = weights.shape(1);
  require(weights.size() > 0, "weights is empty");
  call.biases = data<float>(biases, "biases", {call.words});
  call.vectors = data<float>(vectors, "vectors", {kAny, call.width});
  call.count = vectors.shape(0);
  py::array_t<float> results(Shape{call.count});
  call.results = results.mutable_data();
  const Kernels& kernels = kernels_for(isa);
  without_gil(threads, [&](Team& team) { log_sum_exp(kernels, call, team); });
  return results;
}

void run_linear(const std::string& isa, const py::array& rows, const py::array& weights,
                const std::optional<py::array>& bias, const py::array& products, int threads) {
  const MatrixView right = view_of(weights, "weights", {kAny, kAny});
  const MatrixView left = view_of(rows, "rows", {kAny, right.inputs});
  const float* addend = bias ? data<float>(*bias, "bias", {right.outputs}) : nullptr;
  float* results = target(products, "products", {left.outputs, right.outputs});
  const Kernels& kernels = kernels_for(isa);
  without_gil(threads, [&](Team& team) {
    Scratch scratch;
    matmul(left, pack_for_now(kernels, right, addend, scratch, team), results, false, team);
  });
}

// Keeps the arrays alive, and their sizes for the checks of the rest.
class Steps {
 public:
  Steps(const std::string& isa, const std::vector<int32_t>& step_rows, const py::array& recurrent,
        const py::array& projection, float cell_clip, float projection_clip, const py::array& gates,
        const py::array& cells, const py::array& outputs)
      : kernels_(kernels_for(isa)), arrays_{recurrent, projection, gates, cells, outputs} {
    const MatrixView view = view_of(projection, "projection", {kAny, kAny});
    P = view.outputs, C = view.inputs;
    float* const activations = target(gates, "gates", {kAny, 4 * C});
    N = gates.shape(0);
    steps_ = {step_rows,
              view_of(recurrent, "recurrent", {4 * C, P}),
              view,
              cell_clip,
              projection_clip,
              activations,
              target(cells, "cells", {N, C}),
              target(outputs, "outputs", {N, P})};
  }

  void forward(const py::array& hidden, const py::array& cell, int threads) const {
    float* const h = target(hidden, "hidden", {kAny, P});
    float* const c = target(cell, "cell", {hidden.shape(0), C});
    steps_.check(N, hidden.shape(0));
    without_gil(threads, [&](Team& team) { step_forward(kernels_, steps_, h, c, team); });
  }

  void backward(const py::array& first_cell, const py::array& d_outputs, const py::array& d_hidden,
                const py::array& d_cell, const py::array& d_gates, const py::array& unprojected,
                int threads) const {
    const float* const c = data<float>(first_cell, "first_cell", {kAny, C});
    const py::ssize_t R = first_cell.shape(0);
    const StepGradients gradients{
        target(d_outputs, "d_outputs", {N, P}), target(d_hidden, "d_hidden", {R, P}),
        target(d_cell, "d_cell", {R, C}), target(d_gates, "d_gates", {N, 4 * C}),
        target(unprojected, "unprojected", {N, C})};
    steps_.check(N, R);
    without_gil(threads, [&](Team& team) { step_backward(kernels_, steps_, c, gradients, team); });
  }

 private:
  const Kernels& kernels_;
  std::vector<py::array> arrays_;
  TrainingSteps steps_;
  py::ssize_t N, P, C;
};

py::dict list_instruction_sets() {
  py::dict supported;
  for (const InstructionSet& set : instruction_sets()) supported[set.name] = set.supported;
  return supported;
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  module.doc() = "The native CPU back end.";
  module.def("instruction_sets", &list_instruction_sets);
  module.def("enable_amx", &enable_amx);

  py::class_<Matrix, SharedMatrix>(module, "Matrix")
      .def("weight_bytes", &Matrix::weight_bytes)
      .def("unpack", &unpack, "threads"_a)
      .def("multiply", &multiply, "rows"_a);
  py::class_<Packer>(module, "Packer")
      .def(py::init([](const std::string& isa) { return Packer{kernels_for(isa)}; }), "isa"_a)
      .def("pack", &pack, "weights"_a, "bias"_a, "precision"_a, "gates"_a, "threads"_a);
  py::class_<TokenEncoder>(module, "TokenEncoder")
      .def(py::init(&make_token_encoder), "table"_a, "filters"_a, "use_tanh"_a, "highways"_a,
           "projection"_a)
      .def("encode", &encode, "characters"_a, "words"_a, "threads"_a);
  py::class_<BiLstm>(module, "BiLstm")
      .def(py::init(&make_bilstm), "matrices"_a, "residual"_a, "cell_clip"_a, "projection_clip"_a,
           "table_bytes"_a)
      .def("run", &run_bilstm, "vectors"_a, "step_rows"_a, "tokens"_a, "hidden"_a, "cell"_a,
           "keep_state"_a, "threads"_a);
  module.def("log_sum_exp", &run_softmax, "isa"_a, "vectors"_a, "weights"_a, "biases"_a,
             "threads"_a);
  module.def("linear", &run_linear, "isa"_a, "rows"_a, "weights"_a, "bias"_a, "products"_a,
             "threads"_a);
  py::class_<Steps>(module, "Steps")
      .def(py::init<std::string, std::vector<int32_t>, py::array, py::array, float, float,
                    py::array, py::array, py::array>(),
           "isa"_a, "step_rows"_a, "recurrent"_a, "projection"_a, "cell_clip"_a,
           "projection_clip"_a, "gates"_a, "cells"_a, "outputs"_a)
      .def("forward", &Steps::forward, "hidden"_a, "cell"_a, "threads"_a)
      .def("backward", &Steps::backward, "first_cell"_a, "d_outputs"_a, "d_hidden"_a, "d_cell"_a,
           "d_gates"_a, "unprojected"_a, "threads"_a);

  module.def(
      "multiply_add_rate",
      [](const std::string& isa, const std::string& precision) {
        const Product& product = kernels_for(isa).products[precision_of(precision)];
        require(product.exercise, "this instruction set lacks that precision");
        return without_gil(1, [&](Team&) { return multiply_add_rate(product); });
      },
      "isa"_a, "precision"_a);
  module.def(
      "read_rate",
      [](const std::string& isa, size_t working_set, int threads) {
        const Kernels& kernels = kernels_for(isa);
        return without_gil(threads,
                           [&](Team& team) { return read_rate(kernels, working_set, team); });
      },
      "isa"_a, "working_set"_a, "threads"_a);
}

}  // namespace elmo_fast::cpu
