// Compiled once for each instruction set, which ELMO_FAST_ISA names.
//
// All that it defines lies in that set's namespace, and it uses no standard template: the linker
// keeps one copy of an inline function, and might keep the AVX-512 one for everybody.

#include "epilogues.h"
#include "loads.h"
#include "product.h"
#include "softmax.h"
#include "training.h"
#include "winograd.h"

#if defined(ELMO_FAST_AMX)
#include "amx.h"
#elif defined(__SSE2__)
#include "x86.h"
#elif defined(__aarch64__)
#include "arm.h"
#else
namespace elmo_fast::cpu::ELMO_FAST_ISA {
using Bfloat16Dot = FloatDot<2>;
using Int16Dot = PlainInt16Dot;
using Int8Dot = FloatDot<4>;
}  // namespace elmo_fast::cpu::ELMO_FAST_ISA
#endif

namespace elmo_fast::cpu::ELMO_FAST_ISA {

template <typename Dot>
constexpr auto kExercise = exercise<Dot>;

template <typename Dot>
constexpr Product kProduct = {Dot::kRows,
                              Dot::kDepth,
                              Dot::kWordsTogether,
                              Dot::kWordMultiple,
                              kBlockBytes<Dot>,
                              Dot::kWeightOffset,
                              Dot::kParts == Dot::kDepth && Dot::kHeader == 0,
                              Dot::pack_block,
                              Dot::start_sums,
                              multiply<Dot>,
                              Dot::multiply_many,
                              kExercise<Dot>};

#if defined(ELMO_FAST_AMD)
constexpr Product kInt16Product = kProduct<Winograd<Int16Dot>>, kInt8Product = kProduct<Int8Dot>;
#elif defined(ELMO_FAST_AMX)
template <typename Vnni>
constexpr auto kExercise<Amx<Vnni>> = Amx<Vnni>::exercise;
constexpr Product kInt16Product = kProduct<Amx<OffsetInt16Dot>>;
constexpr Product kInt8Product = kProduct<Amx<Int8Dot>>;
#else
constexpr Product kInt16Product = kProduct<Int16Dot>, kInt8Product = kProduct<Int8Dot>;
#endif

#if defined(ELMO_FAST_AMD)
// These processors unpack the weights in their adders, which a product leaves idle.
constexpr Float24 kFloat24Kernels = {fits_float24, pack_float24, unpack_float24, nullptr};
#else
// Vectors of four lanes keep four bytes, because unpacking is not known to pay there.
constexpr Float24 kFloat24Kernels = {kLanes > 4 ? fits_float24 : nullptr, pack_float24,
                                     unpack_float24, multiply<Float24Dot<true>>};
#endif

extern const Kernels kKernels;
const Kernels kKernels = {kLanes,
                          {kProduct<FloatDot<1>>, kProduct<Bfloat16Dot>, kInt16Product,
                           kInt8Product, kProduct<Float24Dot<false>>},
                          kFloat24Kernels,
                          update_cells<false>,
                          update_cells<true>,
                          finish_projection,
                          pool_windows,
                          gate_highway,
                          add_exponentials,
                          cell_forward,
                          cell_backward,
                          read_memory};

}  // namespace elmo_fast::cpu::ELMO_FAST_ISA
