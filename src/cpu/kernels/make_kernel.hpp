// Builds a row of the kernel table from a Dot, with routines for every format that it takes.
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

/// The first format that is packed as `type` is. They share their compiled routines.
constexpr DType first_packed_alike(DType type) {
  for (const Format& format : kFormatTable) {
    if (has_scales(type) && format.element == element_of(type) &&
        format.scale == format_of(type).scale) {
      return format.type;
    }
  }
  return type;
}

template <class Dot, DType kType>
constexpr WeightRoutines weight_routines() {
  using Decoder = typename Dot::template Decoder<kType>;
  WeightRoutines routines{
      .multiply = multiply_decoding<Dot, kType>,
      .lift = Decoder::kLift,
      .adds_scale_exponents =
          Dot::kMultipliesScales && std::is_same_v<typename Decoder::Scales, PowerOfTwoScales>};
  if constexpr (!std::is_base_of_v<Decoded, Decoder> && Dot::kMostDecodingRows < INT32_MAX) {
    // Decoding to floats without the scale costs little more than reading the result.
    constexpr bool kIsCheap = Decoder::kDefersScale && !Dot::kScalesBlocks;
    routines.multiply_expanded = multiply_expanded<Dot, kType>;
    routines.most_decoding_rows = Dot::kMostDecodingRows * (kIsCheap ? 4 : 1);
  }
  if constexpr (!Decoder::kHasScales) {
    routines.stream = WeightStream<Dot, kType>::multiply;
    routines.inner_products = inner_products<Dot, kType>;
  }
  return routines;
}

template <class Dot>
constexpr Kernel make_kernel(const char* name) {
  // Faster instructions need more rows to keep up with the weights, and slower decoding fewer.
  constexpr int kMemoryBoundRows = 2 * Dot::kBlockLength / Dot::kSteps;
  Kernel kernel{.name = name,
                .block_length = Dot::kBlockLength,
                .step_length = Dot::kBlockLength / Dot::kSteps,
                .block_bytes = Dot::kBlockBytes,
                .mr = kSumRegisters / 2,
                .memory_bound_rows = kMemoryBoundRows,
                .native = Dot::kNative,
                .stores_bf16 = kStoresBf16<Dot>,
                .scales_blocks = Dot::kScalesBlocks,
                .spin = spin<Dot>};
  if constexpr (requires { Dot::kLayOut; }) kernel.lay_out = Dot::kLayOut;
  for_each_index<kDTypeCount>([&]<int kIndex>() {
    constexpr DType kType{kIndex};
    ActivationRoutines& activations = kernel.activations[kType];
    activations.is_exact = Dot::takes_activations(kType);
    if constexpr (requires { Dot::kLayOut; }) activations.lift = Dot::lift(kType);
    if constexpr (Dot::takes_weights(kType)) {
      kernel.weights[kType] = weight_routines<Dot, first_packed_alike(kType)>();
      if constexpr (!has_scales(kType) && !Dot::kScalesBlocks) {
        activations.copy_in = copy_in<Dot, kType>;
      }
    }
  });
  return kernel;
}

}  // namespace
}  // namespace cubemm::cpu
