// Builds a Family from a Dot (see micro_kernel.hpp). The fp32 Dot is here, as every CPU has it.
#pragma once

#include "cpu/simd/lay_out.hpp"
#include "cpu/simd/micro_kernel.hpp"

namespace cubemm::cpu {
namespace {

struct Fp32Dot {
  using Sum = F32;
  template <DType kFormat>
  using Decoder = SplitPairs<PairDecoder<kFormat>>;
  static constexpr int kSteps = kMxBlock;
  static constexpr int kBlockBytes = kFp32BlockBytes;
  static constexpr bool kScalesBlocks = false;
  static constexpr auto kLayOut = lay_out_fp32;

  static constexpr bool is_exact_for(DType /*format*/) { return true; }
  CUBEMM_INLINE static void add(F32& sum, U32 weights, U32 activations) {
    sum = multiply_add(as<F32>(weights), as<F32>(activations), sum);
  }
};

/// Hides a value from the optimiser, in its register.
template <class Vector>
CUBEMM_INLINE void obscure(Vector& x) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(x));
#else
  asm volatile("" : "+w"(x));
#endif
}

template <class Dot>
double spin() {
  constexpr int kSums = 12;  // enough to hide the instruction's latency
  constexpr int kRounds = 500'000;
  typename Dot::Sum sums[kSums]{};
  U32 operand{};
  for (int round = 0; round < kRounds; ++round) {
    CUBEMM_UNROLL
    for (auto& sum : sums) {
      obscure(operand);
      Dot::add(sum, operand, operand);
      obscure(sum);
    }
  }
  return 2.0 * kRounds * kSums * kLanes * kMxBlock / Dot::kSteps;
}

template <class Dot>
constexpr Family vector_family(const char* name) {
  // Faster instructions need more rows to keep up with the weights, and slower decoding fewer.
  constexpr int kMemoryBoundRows = 2 * kMxBlock / Dot::kSteps;
  Family family{name,  Dot::kBlockBytes, kTileRows, kMemoryBoundRows,
                false, Dot::kLayOut,     {},        spin<Dot>};
  for_each_index<kMxFormats.size()>([&]<int kIndex>() {
    if constexpr (Dot::is_exact_for(DType{kIndex})) {
      family.multiply[kIndex] = multiply_panel<Dot, DType{kIndex}>;
    }
  });
  return family;
}

}  // namespace
}  // namespace cubemm::cpu
