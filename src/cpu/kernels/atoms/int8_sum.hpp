// Int8Sum with and without a dot-product instruction. Included after the atoms that it uses.
#pragma once

#include "cpu/kernels/vector.hpp"

namespace cubemm::cpu {
namespace {

#if defined(CUBEMM_HAS_INT8_DOT)
struct Int8Sum {
  using Lanes = U32;
  static constexpr int kLargestWeight = 128;

  CUBEMM_INLINE static void add(U32& sum, U32 weights, U32 activations) {
    dot_int8(sum, weights, activations);
  }
  CUBEMM_INLINE static I32 finish(U32 sum) { return as<I32>(sum); }
};
#else
/// Keeps two 16-bit sums for each column. With 4-bit weights the true sum over half a block fits,
/// so wrapping on the way there is harmless. 8-bit weights would saturate.
struct Int8Sum {
  using Lanes = U16;
  static constexpr int kLargestWeight = 15;

  CUBEMM_INLINE static void add(U32& sum, U32 weights, U32 activations) {
    sum = as<U32>(as<U16>(sum) + add_byte_products(as<U16>(weights), as<U16>(activations)));
    pin(sum);  // reordering these additions would spill the whole tile
  }
  CUBEMM_INLINE static I32 finish(U32 sum) {
    return add_int16_products(as<I16>(sum), splat<I16>(int16_t{1}));
  }
};
#endif

}  // namespace
}  // namespace cubemm::cpu
