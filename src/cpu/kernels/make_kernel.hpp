// Builds a Kernel from a Dot.
#pragma once

#include "cpu/kernels/dots.hpp"
#include "cpu/kernels/inner_product.hpp"
#include "cpu/kernels/multiply.hpp"
#include "cpu/kernels/stream.hpp"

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
constexpr Kernel make_kernel(const char* name) {
  // Faster instructions need more rows to keep up with the weights, and slower decoding fewer.
  constexpr int kMemoryBoundRows = 2 * Dot::kBlockLength / Dot::kSteps;
  Kernel kernel{.name = name,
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
  if constexpr (requires { Dot::kLayOut; }) kernel.lay_out = Dot::kLayOut;
  for_each_index<kDTypeCount>([&]<int kIndex>() {
    constexpr DType kType{kIndex};
    if constexpr (requires { Dot::kLayOut; }) kernel.activation_lift[kIndex] = Dot::lift(kType);
    if constexpr (Dot::takes(kType)) {
      kernel.multiply[kIndex] = multiply_panel<Dot, kType>;
      kernel.weight_lift[kIndex] = Dot::template Decoder<kType>::kLift;
    }
    if constexpr (Dot::takes(kType) && !is_mx(kType) && !Dot::kScalesBlocks) {
      kernel.copy_in[kIndex] = copy_in<Dot, kType>;
      kernel.stream[kIndex] = WeightStream<Dot, kType>::multiply;
      kernel.inner_products[kIndex] = inner_products<Dot, kType>;
    }
  });
  return kernel;
}

}  // namespace
}  // namespace cubemm::cpu
