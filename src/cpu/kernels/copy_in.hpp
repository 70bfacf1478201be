// Dense activations for dense weights: the same order, in the kernel's own type.
//
// A Dot that takes dense types has:
//   widen<type>(source)   one vector in the kernel's type
//   kWeightFlip           bits that are flipped in the weights, to make them unsigned
#pragma once

#include "cpu/kernel_table.hpp"
#include "cpu/kernels/atoms.hpp"

namespace cubemm::cpu {
namespace {

/// The bytes of kType that widen into one vector.
template <class Dot, DType kType>
inline constexpr int64_t kSourceBytes =
    storage_bytes(kType, kLanes* Dot::kBlockLength / Dot::kSteps);

template <class Dot, DType kType>
CUBEMM_INLINE U32 widen_first(const uint8_t* source, int64_t bytes) {
  const U32 padded = load_first(source, bytes);
  return Dot::template widen<kType>(reinterpret_cast<const uint8_t*>(&padded));
}

template <class Dot, DType kType>
void copy_in(const CopyInJob& job) {
  constexpr int64_t kStep = kSourceBytes<Dot, kType>;
  constexpr int kVectors = Dot::kBlockBytes / kVectorBytes;
  const ActivationBlocks to = job.to;
  const int64_t bytes = storage_bytes(kType, job.k);
  const uint8_t* first = job.rows.elements.data + storage_bytes(kType, job.first_k);
  const int64_t row_stride = job.rows.elements.row_stride;
  const int64_t rows = job.rows.rows();
  const int64_t all_rows = job.rows.groups() * rows;
  for (int64_t row = 0, in_group = 0; row < all_rows; ++row) {
    const uint8_t* source = first + job.rows.stored_row(in_group) * row_stride;
    if (++in_group == rows) {
      in_group = 0;
      first += job.rows.elements.group_stride;
    }
    uint8_t* block = to.data + row * to.row_stride;
    typename Dot::Sum excess{};
    const auto write = [&](int vector, U32 values) CUBEMM_LAMBDA {
      store(block + vector * kVectorBytes, values);
      if constexpr (Dot::kWeightFlip != 0) Dot::add(excess, splat<U32>(Dot::kWeightFlip), values);
    };
    int64_t left = bytes;
    for (; left >= kVectors * kStep; left -= kVectors * kStep, block += to.block_stride) {
      CUBEMM_UNROLL
      for (int v = 0; v < kVectors; ++v, source += kStep)
        write(v, Dot::template widen<kType>(source));
    }
    for (int v = 0; left > 0; ++v, left -= kStep, source += kStep) {
      write(v, widen_first<Dot, kType>(source, min(left, kStep)));
    }
    if constexpr (Dot::kWeightFlip != 0) {
      const uint32_t sum = reduce(excess, [](U32 x, U32 y) { return x + y; })[0];
      job.row_offsets[row] = static_cast<int32_t>(job.row_offsets[row] - sum);
    }
  }
}

}  // namespace
}  // namespace cubemm::cpu
