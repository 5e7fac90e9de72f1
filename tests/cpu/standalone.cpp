// Runs a fixed model with no Python, and writes the floats that come out. That
// lets the tests use another architecture's emulator, and ThreadSanitizer.
//
//   standalone THREADS ISA PRECISION    the last is a number, as in kernels.h
//   standalone THREADS ISA training     one LSTM's steps, there and back
//   standalone                          lists the instruction sets that this processor runs

#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>

#include "instruction_sets.h"
#include "lstm.h"
#include "token_encoder.h"
#include "training.h"

using namespace elmo_fast::cpu;

// P ends within a pair of words in int8 and bfloat16, and C has a second block.
constexpr int P = 67, C = 530, kChannels = 75, kCharDim = 3, kTokens = 60, kWidth = 6;

std::vector<float> floats(int count, float bound) {
  static std::mt19937 random;
  std::vector<float> values(count);
  for (float& value : values) value = (static_cast<int>(random() % 2001) - 1000) * bound / 1000;
  return values;
}

void train(const Kernels& kernels, Team& team) {
  constexpr int kRows = 9, N = kRows + 4 + 1;
  const auto recurrent = floats(4 * C * P, 0.125f), projection = floats(P * C, 0.125f);
  auto gates = floats(N * 4 * C, 1), cells = floats(N * C, 0), outputs = floats(N * P, 0);
  auto h = floats(kRows * P, 1), c = floats(kRows * C, 1);
  auto first_c = c, d_h = h, d_c = c, d_outputs = floats(N * P, 1);
  const MatrixView views[] = {{recurrent.data(), 4 * C, P, P, 1}, {projection.data(), P, C, C, 1}};
  const TrainingSteps steps{{kRows, 4, 1}, views[0],     views[1],      1, 1,
                            gates.data(),  cells.data(), outputs.data()};
  step_forward(kernels, steps, h.data(), c.data(), team);
  step_backward(kernels, steps, first_c.data(),
                {d_outputs.data(), d_h.data(), d_c.data(), gates.data(), cells.data()}, team);
  std::fwrite(gates.data(), sizeof(float), gates.size(), stdout);
}

int main(int count, char** arguments) {
  if (count == 1) {
    for (const InstructionSet& set : instruction_sets()) {
      if (set.supported) std::puts(set.name);
    }
    return 0;
  }
  Team team(std::atoi(arguments[1]));
  if (std::string(arguments[3]) == "training") {
    train(kernels_for(arguments[2]), team);
    return 0;
  }
  const auto precision = static_cast<Precision>(std::atoi(arguments[3]));
  const auto matrix = [&](int outputs, int inputs, int gates, Precision kind) {
    const auto weights = floats(outputs * inputs, 0.125f), bias = floats(outputs, 1);
    return std::make_shared<Matrix>(kernels_for(arguments[2]), kind,
                                    MatrixView{weights.data(), outputs, inputs, inputs, 1},
                                    bias.data(), gates, std::make_shared<Arena>(), team);
  };

  const TokenEncoder encoder{
      floats(9 * kCharDim, 4),
      kCharDim,
      {matrix(kChannels, 2 * kCharDim, 1, kFloat32)},
      false,
      {matrix(2 * kChannels, kChannels, 2, precision == kInt8 ? kInt16 : precision)},
      matrix(P, kChannels, 1, kFloat32)};
  std::vector<float> vectors(kTokens * P);
  TokenCall tokens{{}, kTokens, kWidth, nullptr, vectors.data()};
  std::mt19937 random;
  for (int i = 0; i < kTokens * kWidth; ++i) tokens.characters.push_back(random() % 9);
  encoder.check(tokens);
  encoder.run(tokens, team);

  const Precision of_steps = precision == kFloat32 ? kFloat24 : precision;
  const LstmWeights weights{matrix(4 * C, P, 4, precision), matrix(4 * C, P, 4, of_steps),
                            matrix(P, C, 1, of_steps)};
  const BiLstm lstm({weights, weights, weights, weights}, {true, 1, 1, 1 << 20});
  constexpr int kRows = 30, kPositions = kRows + 9 + 4 + 3 + 2 + 1;
  const auto hidden = floats(4 * P, 1), cell = floats(4 * C, 1);
  std::vector<float> outputs(4 * kPositions * P), last_hidden(4 * kRows * P);
  std::vector<float> last_cell(4 * kRows * C);
  LstmCall call{vectors.data(),
                kTokens,
                {kRows, 9, 4, 3, 2, 1},
                {},
                2,
                1,
                hidden.data(),
                cell.data(),
                outputs.data(),
                last_hidden.data(),
                last_cell.data()};
  for (int i = 0; i < 2 * kPositions; ++i) call.tokens.push_back(random() % kTokens);
  lstm.check(call);
  lstm.run(call, team);
  for (const auto* part : {&vectors, &outputs, &last_hidden, &last_cell}) {
    std::fwrite(part->data(), sizeof(float), part->size(), stdout);
  }
}
