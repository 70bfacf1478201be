// Rows to and from float32.
#pragma once

#include "cpu/kernel_table.hpp"
#include "cpu/kernels/small_float.hpp"

namespace cubemm::cpu {
namespace {

/// Calls `body.operator()<format>()`, so that the format's constants fold into the code.
template <class Body>
CUBEMM_INLINE void with_format(DType format, Body body) {
  for_each_index<kMxFormats.size()>([&]<int kIndex>() {
    if (format == DType{kIndex}) body.template operator()<DType{kIndex}>();
  });
}

template <class Body>
CUBEMM_INLINE void with_float(DType type, Body body) {
  if (type == DType::kFloat32) body.template operator()<DType::kFloat32>();
  if (type == DType::kBFloat16) body.template operator()<DType::kBFloat16>();
  if (type == DType::kFloat16) body.template operator()<DType::kFloat16>();
}

template <DType kType>
CUBEMM_INLINE F32 widen_floats(const void* from) {
  if constexpr (kType == DType::kBFloat16) return as<F32>(widen_words(from) << 16);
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

/// To bf16, with the last bit set if any were lost. Rounding that to six bits or fewer gives what
/// rounding the floats would.
template <DType kType>
void narrow_to_odd(const uint8_t* from, int blocks, uint8_t* to) {
  constexpr int64_t kStep = storage_bytes(kType, kLanes);
  for (int i = 0; i < blocks * kMxBlock; i += 2 * kLanes, from += 2 * kStep, to += kVectorBytes) {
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
    const auto codes = as<I32>(widen_bytes(chunk.scale_codes + block));
    store(chunk.scales + block, chunk.type == DType::kInt8
                                    ? load<I32>(chunk.scale_codes + sizeof(float) * block)
                                : codes == kNanScale ? kFloatNan
                                                     : scale_bits(codes));
  }
}

inline void widen_chunk(RowChunk& chunk, bool applies_scales) {
  const int count = chunk.blocks() * kMxBlock;
  const auto widen_each = [&](auto widen_at) CUBEMM_LAMBDA {
    for (int block = 0; block < count; block += kMxBlock) {
      CUBEMM_UNROLL
      for (int i = 0; i < kMxBlock; i += kLanes)
        store(chunk.values + block + i, widen_at(block + i));
    }
  };
  if (chunk.type == DType::kFloat32) return;
  with_float(chunk.type, [&]<DType kType>() {
    widen_each(
        [&](int i) { return widen_floats<kType>(chunk.codes + storage_bytes(kType, 1) * i); });
  });
  if (is_float(chunk.type)) return;

  if (chunk.type == DType::kInt8) {
    widen_each([&](int i) { return to_float(as<I32>(widen_bytes(chunk.codes + i) << 24) >> 24); });
  }
  with_format(chunk.type,
              [&]<DType kFormat>() { load_elements<kFormat>(chunk.codes, count, chunk.values); });
  widen_scales(chunk);
  if (!applies_scales) return;
  widen_each([&](int i) { return load<F32>(chunk.values + i) * chunk.scales[i / kMxBlock]; });
}

}  // namespace
}  // namespace cubemm::cpu
