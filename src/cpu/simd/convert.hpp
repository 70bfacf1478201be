// Rows into float32, and totals out of it.
#pragma once

#include "cpu/kernels.hpp"
#include "cpu/simd/small_float.hpp"

namespace cubemm::cpu {
namespace {

inline constexpr int kBlockVectors = kMxBlock / kLanes;

/// Calls `body.operator()<format>()`, so that the format's constants fold into the code.
template <class Body>
CUBEMM_INLINE void with_format(DType format, Body body) {
  for_each_index<kMxFormats.size()>([&]<int kIndex>() {
    if (format == DType{kIndex}) body.template operator()<DType{kIndex}>();
  });
}

template <DType kFormat>
void load_elements(const uint8_t* source, int count, float* values) {
  const SmallFloat element(mx_format(kFormat));
  for (int i = 0; i < count; i += 2 * kLanes) {
    U32 first;
    U32 second;
    if constexpr (bit_width(kFormat) == 4) {
      const U32 bytes = widen_bytes(source + i / 2);
      first = shuffle<Zip<kLanes, 0>>(bytes, bytes >> 4);
      second = shuffle<Zip<kLanes, 1>>(bytes, bytes >> 4);
    } else {
      first = widen_bytes(source + i);
      second = widen_bytes(source + i + kLanes);
    }
    store(values + i, element.decode(first));
    store(values + i + kLanes, element.decode(second));
  }
}

inline void load_blocks(DType type, const uint8_t* source, int blocks, float* values) {
  const int count = blocks * kMxBlock;
  const auto widen = [&](auto vector_at) {
    for (int i = 0; i < count; i += kLanes) store(values + i, vector_at(i));
  };
  if (type == DType::kFloat32) {
    widen([&](int i) { return load<F32>(source + 4 * i); });
  } else if (type == DType::kBFloat16) {
    widen([&](int i) { return widen_words(source + 2 * i) << 16; });
  } else if (type == DType::kFloat16) {
    widen([&](int i) { return widen_halves(source + 2 * i); });
  } else {
    with_format(type, [&]<DType kFormat>() { load_elements<kFormat>(source, count, values); });
  }
}

inline void apply_scales(RowChunk& chunk) {
  for (int i = 0; i < chunk.blocks * kMxBlock; i += kLanes) {
    store(chunk.values + i, load<F32>(chunk.values + i) * chunk.scales[i / kMxBlock]);
  }
  chunk.scaled = false;
}

template <class Store>
CUBEMM_INLINE void store_rows(StoreJob job, int element_bytes, Store store_vector) {
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* terms = job.totals + row * job.terms * kPanelWidth;
    uint8_t* out = job.out + row * job.out_stride;
    CUBEMM_UNROLL
    for (int col = 0; col < kPanelWidth; col += kLanes) {
      // The smallest terms go first.
      F32 total = load<F32>(terms + (job.terms - 1) * kPanelWidth + col);
      for (int term = job.terms - 2; term >= 0; --term) {
        total += load<F32>(terms + term * kPanelWidth + col);
      }
      if (job.bias != nullptr) total += load<F32>(job.bias + col);
      store_vector(out + col * element_bytes, total);
    }
  }
}

inline void store_totals(const StoreJob& job) {
  if (job.type == DType::kFloat32) {
    store_rows(job, 4, [](void* to, F32 x) { store(to, x); });
  } else if (job.type == DType::kBFloat16) {
    store_rows(job, 2, [](void* to, F32 x) { store_bf16(to, x); });
  } else {
    store_rows(job, 2, [](void* to, F32 x) { store_halves(to, x); });
  }
}

}  // namespace
}  // namespace cubemm::cpu
