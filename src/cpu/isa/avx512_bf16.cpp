#include "cpu/simd/int8_dot.hpp"

namespace cubemm::cpu {

namespace {

struct Bf16Dot {
  using Sum = F32;
  template <DType kFormat>
  using Decoder = PairDecoder<kFormat>;
  static constexpr int kSteps = kMxBlock / 2;
  static constexpr int kBlockBytes = kBf16BlockBytes;
  static constexpr bool kScalesBlocks = false;
  static constexpr auto kLayOut = lay_out_bf16;

  static constexpr bool is_exact_for(DType /*format*/) { return true; }
  CUBEMM_INLINE static void add(F32& sum, U32 weights, U32 activations) {
    dot_bf16(sum, weights, activations);
  }
};

}  // namespace

constinit const Family kAvx512Bf16 = vector_family<Bf16Dot>("avx512_bf16");
constinit const Family kVbmiInt8 = vector_family<Int8Dot>("avx512_vbmi_int8");

}  // namespace cubemm::cpu
