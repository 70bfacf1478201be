// The dispatch policies that choose a BlockMmad.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cubemm/core/epilogue.hpp"
#include "cubemm/tile/tiling.hpp"

namespace cubemm {

inline constexpr uint64_t OP_TYPE_EMPTY = static_cast<uint64_t>(Activation::kNone);
inline constexpr uint64_t OP_TYPE_RELU = static_cast<uint64_t>(Activation::kRelu);
inline constexpr uint64_t OP_TYPE_GELU = static_cast<uint64_t>(Activation::kGelu);
inline constexpr uint64_t OP_TYPE_SILU = static_cast<uint64_t>(Activation::kSilu);

inline constexpr uint64_t NON_CONTIGUOUS_TYPE_SLICE = 1;

struct KernelMmadMultiBlockBasic {};

template <uint64_t FULL_LOAD_MODE_>
struct FullLoadPolicy {
  static_assert(FULL_LOAD_MODE_ <= B_FULL_LOAD_MODE,
                "The full-load mode is 0, A_FULL_LOAD_MODE or B_FULL_LOAD_MODE.");
  static constexpr uint64_t FULL_LOAD_MODE = FULL_LOAD_MODE_;
  static constexpr auto kFullLoad = static_cast<FullLoad>(FULL_LOAD_MODE_);
};

template <uint64_t FULL_LOAD_MODE_ = 0, uint64_t FUSED_OP_TYPE_ = OP_TYPE_EMPTY,
          class KernelSchedule_ = KernelMmadMultiBlockBasic, uint64_t NON_CONTIGIOUS_TYPE_ = 0>
struct MatmulMultiBlockBasic : FullLoadPolicy<FULL_LOAD_MODE_> {
  static_assert(
      FUSED_OP_TYPE_ <= OP_TYPE_SILU,
      "The fused operation is OP_TYPE_EMPTY, OP_TYPE_RELU, OP_TYPE_GELU or OP_TYPE_SILU.");
  static_assert(NON_CONTIGIOUS_TYPE_ <= NON_CONTIGUOUS_TYPE_SLICE,
                "The non-contiguous type is 0 or NON_CONTIGUOUS_TYPE_SLICE.");

  using KernelSchedule = KernelSchedule_;
  static constexpr uint64_t FUSED_OP_TYPE = FUSED_OP_TYPE_;
  static constexpr uint64_t NON_CONTIGIOUS_TYPE = NON_CONTIGIOUS_TYPE_;
  static constexpr uint64_t NON_CONTIGUOUS_TYPE = NON_CONTIGIOUS_TYPE_;
};

template <uint64_t FULL_LOAD_MODE_ = 0>
struct GroupedMatmulWithScaleMx : FullLoadPolicy<FULL_LOAD_MODE_> {};

/// The documents name it only to rule it out.
template <auto... Options>
struct MatmulMultiBlockWithStreamK {};

}  // namespace cubemm
