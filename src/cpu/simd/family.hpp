// Builds a Family from a Dot.
#pragma once

#include "cpu/simd/dots.hpp"
#include "cpu/simd/inner_product.hpp"
#include "cpu/simd/multiply.hpp"
#include "cpu/simd/stream.hpp"

namespace cubemm::cpu {
namespace {

template <class Dot>
double spin() {
  constexpr int kSums = kSumRegisters > 16 ? 16 : 12;  // enough to hide the instruction's latency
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
  return 2.0 * kRounds * kSums * kLanes * Dot::kBlockLength / Dot::kSteps;
}

template <class Dot>
constexpr Family vector_family(const char* name) {
  // Faster instructions need more rows to keep up with the weights, and slower decoding fewer.
  constexpr int kMemoryBoundRows = 2 * Dot::kBlockLength / Dot::kSteps;
  Family family{.name = name,
                .block_length = Dot::kBlockLength,
                .step_length = Dot::kBlockLength / Dot::kSteps,
                .block_bytes = Dot::kBlockBytes,
                .row_unit = kSumRegisters / 2,
                .memory_bound_rows = kMemoryBoundRows,
                .native = Dot::kNative,
                .stores_bf16 = kStoresBf16<Dot>,
                .scales_blocks = Dot::kScalesBlocks,
                .adds_scale_exponents = Dot::kAddsScaleExponents,
                .spin = spin<Dot>};
  if constexpr (requires { Dot::kLayOut; }) family.lay_out = Dot::kLayOut;
  for_each_index<kDTypeCount>([&]<int kIndex>() {
    constexpr DType kType{kIndex};
    if constexpr (requires { Dot::kLayOut; }) family.activation_lift[kIndex] = Dot::lift(kType);
    if constexpr (Dot::takes(kType)) {
      family.multiply[kIndex] = multiply_panel<Dot, kType>;
      family.weight_lift[kIndex] = Dot::template Decoder<kType>::kLift;
    }
    if constexpr (Dot::takes(kType) && !is_mx(kType) && !Dot::kScalesBlocks) {
      family.copy_in[kIndex] = copy_in<Dot, kType>;
      family.stream[kIndex] = WeightStream<Dot, kType>::multiply;
      family.inner_products[kIndex] = inner_products<Dot, kType>;
    }
  });
  return family;
}

}  // namespace
}  // namespace cubemm::cpu
