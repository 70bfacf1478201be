// Rows to and from float32.
#pragma once

#include "cpu/kernel_table.hpp"
#include "cpu/kernels/gguf_blocks.hpp"

namespace cubemm::cpu {
namespace {

/// Calls `body.operator()<type>()` if kIsWanted(type), so that the type's constants fold into the
/// code.
template <auto kIsWanted, class Body>
CUBEMM_INLINE void with_type(DType type, Body body) {
  for_each_index<kDTypeCount>([&]<int kIndex>() CUBEMM_LAMBDA {
    if constexpr (kIsWanted(DType{kIndex})) {
      if (type == DType{kIndex}) body.template operator()<DType{kIndex}>();
    }
  });
}

template <DType kType>
CUBEMM_INLINE F32 widen_floats(const void* from) {
  if constexpr (kType == DType::kBFloat16) return as<F32>(widen_int16(from) << 16);
  if constexpr (kType == DType::kFloat16) return widen_halves(from);
  return load<F32>(from);
}

template <DType kType>
CUBEMM_INLINE void store_floats(void* to, F32 x) {
  if constexpr (kType == DType::kBFloat16) store_bf16(to, x);
  if constexpr (kType == DType::kFloat16) store_halves(to, x);
  if constexpr (kType == DType::kFloat32) store(to, x);
}

/// What store_floats writes, in a vector's first bytes.
template <DType kType>
CUBEMM_INLINE U32 narrowed(F32 x) {
  if constexpr (kType == DType::kFloat32) return as<U32>(x);
  using Half [[gnu::vector_size(kVectorBytes / 2)]] = uint32_t;
  Half half;
  store_floats<kType>(&half, x);
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(half, half, (kLane < kLanes / 2 ? kLane : -1)...);
  }(std::make_integer_sequence<int, kLanes>{});
}

template <DType kFormat>
void load_elements(const uint8_t* source, int count, float* values) {
  const SmallFloat element(element_of(kFormat));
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

/// To bf16, with the last bit set if any were lost. Rounding that to six bits or fewer gives what
/// rounding the floats would.
template <DType kType>
void narrow_to_odd(const uint8_t* from, int blocks, uint8_t* to) {
  constexpr int64_t kStep = storage_bytes(kType, kLanes);
  for (int i = 0; i < blocks * kScaleBlock;
       i += 2 * kLanes, from += 2 * kStep, to += kVectorBytes) {
    const auto first = as<U16>(widen_floats<kType>(from));
    const auto second = as<U16>(widen_floats<kType>(from + kStep));
    const U16 lost = min(shuffle<EveryOther<0>>(first, second), splat<U16>(uint16_t{1}));
    store(to, shuffle<EveryOther<1>>(first, second) | lost);
  }
}

/// The float32 bits of e8m0 codes other than NaN.
CUBEMM_INLINE I32 scale_bits(I32 codes) {
  return max(codes << kFloatMantissaBits, splat<I32>(kFloatUnit / 2));
}

CUBEMM_INLINE void widen_scales(RowChunk& chunk) {
  for (int block = 0; block < chunk.blocks(); block += kLanes) {
    float* to = chunk.scales + block;
    if (chunk.type == DType::kInt8) {
      store(to, load<F32>(chunk.scale_codes + sizeof(float) * block));
    } else if (format_of(chunk.type).scale == DType::kFloat16) {
      store(to, widen_halves(chunk.scale_codes + sizeof(Float16) * block));
    } else {
      const auto codes = as<I32>(widen_bytes(chunk.scale_codes + block));
      store(to, codes == kNanScale ? kFloatNan : scale_bits(codes));
    }
  }
}

inline void widen_chunk(RowChunk& chunk, bool applies_scales) {
  const int count = chunk.blocks() * kScaleBlock;
  const auto widen_each = [&](auto widen_at) CUBEMM_LAMBDA {
    for (int block = 0; block < count; block += kScaleBlock) {
      CUBEMM_UNROLL
      for (int i = 0; i < kScaleBlock; i += kLanes)
        store(chunk.values + block + i, widen_at(block + i));
    }
  };
  if (chunk.type == DType::kFloat32) return;
  with_type<is_float>(chunk.type, [&]<DType kType>() {
    widen_each([&](int i) { return widen_floats<kType>(chunk.codes + unit_bytes(kType) * i); });
  });
  if (is_float(chunk.type)) return;

  if (chunk.type == DType::kInt8) {
    widen_each([&](int i) { return to_float(as<I32>(widen_bytes(chunk.codes + i) << 24) >> 24); });
  }
  with_type<is_mx>(chunk.type, [&]<DType kFormat>() {
    load_elements<kFormat>(chunk.codes, count, chunk.values);
  });
  with_type<is_gguf>(chunk.type, [&]<DType kFormat>() { widen_gguf_blocks<kFormat>(chunk); });
  widen_scales(chunk);
  if (!applies_scales) return;
  widen_each([&](int i) { return load<F32>(chunk.values + i) * chunk.scales[i / kScaleBlock]; });
}

}  // namespace
}  // namespace cubemm::cpu
