// Activations in the form and order that the float32 and bf16 families read.
#pragma once

#include "cpu/simd/convert.hpp"
#include "cpu/simd/decode.hpp"

namespace cubemm::cpu {
namespace {

/// The order in which a decoder yields the kWordLength elements of a word, kDepth to a part.
template <int kWordLength, int kDepth, int kFirstLane = 0>
struct DecodedOrder {
  static constexpr int from(int lane) {
    const int position = (kFirstLane + lane) % kWordLength;
    return kFirstLane + lane - position + position / kDepth +
           position % kDepth * (kWordLength / kDepth);
  }
};

/// Finds the ExponentRange of float32 or bf16 numbers, from their bits.
template <class Bits>
class RangeFinder {
 public:
  CUBEMM_INLINE void include(Bits x) {
    const Bits magnitude = x & ~Bits{} >> 1;
    largest_ = max(largest_, magnitude);
    below_smallest_ = min(below_smallest_, magnitude - 1);  // zero wraps out of the way
  }

  CUBEMM_INLINE ExponentRange range(DType type) const {
    constexpr int kShift = 32 - 8 * sizeof(Bits{}[0]);
    const auto largest = static_cast<int32_t>(reduce_max(largest_)[0] << kShift);
    ExponentRange range;
    if (largest == 0) return range;
    const auto smallest = static_cast<int32_t>((reduce_min(below_smallest_)[0] + 1) << kShift);
    const int high = largest > kFloatInfinity    ? ExponentRange::kNan
                     : largest == kFloatInfinity ? ExponentRange::kInfinite
                                                 : largest / kFloatUnit - kFloatBias + 1;
    const int fraction_bits = is_mx(type) || type == DType::kBFloat16 ? kBf16MantissaBits
                              : type == DType::kFloat16               ? 10
                                                                      : kFloatMantissaBits;
    range.include(smallest / kFloatUnit - kFloatBias - fraction_bits, high);
    return range;
  }

 private:
  Bits largest_{};
  Bits below_smallest_ = ~Bits{};
};

/// Calls `write(block, memory)` with each block's number and its place.
template <class Write>
CUBEMM_INLINE void for_each_block(const RowChunk& chunk, LaidOut to, Write write) {
  const int rows = chunk.rows;
  const int row_blocks = chunk.row_blocks;
  for (int row = 0, block = 0; row < rows; ++row, to.data += to.row_stride) {
    uint8_t* memory = to.data;
    for (int i = 0; i < row_blocks; ++i, memory += to.block_stride) write(block++, memory);
  }
}

/// Calls `body.operator()<length>()` with the elements that a decoder reorders together.
template <class Body>
CUBEMM_INLINE void with_word_length(DType weights, Body body) {
  if (!is_mx(weights)) return body.template operator()<2>();
  if (bit_width(weights) == 4) return body.template operator()<8>();
  body.template operator()<4>();
}

template <int kBlockWords>
struct BlockOfWord {
  static constexpr int from(int lane) { return lane / kBlockWords; }
};

/// Takes the weights' shortcuts. Returns false if a scale or an element breaks them.
template <DType kFormat>
bool decode_usual(RowChunk& chunk, uint8_t* to) {
  using Decoder = PairDecoder<kFormat>;
  constexpr int kParts = Decoder::kParts;
  constexpr int64_t kBlockBytes = storage_bytes(kFormat, kMxBlock);
  const int blocks = chunk.blocks();
  const int64_t bytes = blocks * kBlockBytes;
  // Whole vectors reach past the last block.
  store(chunk.codes + bytes, U8{});
  store(chunk.scale_codes + blocks, splat<U8>(uint8_t{kScaleBias}));

  U8 scales_above{};
  for (int block = 0; block < blocks; block += kVectorBytes) {
    scales_above =
        max(scales_above, load<U8>(chunk.scale_codes + block) - uint8_t{kScaleBias - kUsualScales});
  }
  U8 largest{};
  for (int64_t byte = 0; byte < bytes; byte += kVectorBytes, to += kParts * kVectorBytes) {
    const U32 codes = load<U32>(chunk.codes + byte);
    largest = max(largest, as<U8>(codes) & 0x7f);
    const U32 scales = widen_bytes(chunk.scale_codes + byte / kBlockBytes);
    const U32 scale =
        Decoder::prepare(deal<kParts>(shuffle<BlockOfWord<kBlockBytes / 4>>(scales, scales)));
    U32 parts[kParts];
    for_each_index<kParts>([&]<int kPart>() CUBEMM_LAMBDA {
      parts[kPart] = decode_scaled<Decoder, kPart>(deal<kParts>(codes), scale);
    });
    zip_pieces<U16, kParts>(parts);
    CUBEMM_UNROLL
    for (int part = 0; part < kParts; ++part) store(to + part * kVectorBytes, parts[part]);
  }
  const bool has_special =
      PanelLayout::has_plain_flags(kFormat) && any_above(largest, mx_format(kFormat).largest_code);
  return !has_special && !any_above(scales_above, 2 * kUsualScales);
}

/// An MX chunk as bf16. That is exact, unless the values' range calls for the careful path.
struct alignas(kCacheLine) Bf16Values {
  explicit Bf16Values(RowChunk& chunk) {
    bool is_done = false;
    with_format(chunk.type,
                [&]<DType kFormat>() { is_done = decode_usual<kFormat>(chunk, bytes); });
    if (is_done) return;
    widen_chunk(chunk, /*applies_scales=*/true);
    // The tiniest values must not pass for zero.
    narrow_to_odd<DType::kFloat32>(bytes_of(chunk.values), chunk.blocks(), bytes);
  }

  uint8_t bytes[2 * RowChunk::kLength];
};

inline constexpr int kFp32BlockBytes = 4 * kMxBlock;

template <DType kType>
ExponentRange lay_out_floats(const Pairing& pairing, const RowChunk& chunk, const uint8_t* values,
                             LaidOut to) {
  RangeFinder<U32> finder;
  with_word_length(pairing.weights, [&]<int kLength>() CUBEMM_LAMBDA {
    for_each_block(chunk, to, [&](int block, uint8_t* memory) CUBEMM_LAMBDA {
      const uint8_t* from = values + block * storage_bytes(kType, kMxBlock);
      CUBEMM_UNROLL
      for (int i = 0; i < kMxBlock; i += 2 * kLanes) {
        const F32 first = widen_floats<kType>(from + storage_bytes(kType, i));
        const F32 second = widen_floats<kType>(from + storage_bytes(kType, i + kLanes));
        finder.include(as<U32>(first));
        finder.include(as<U32>(second));
        store(memory + 4 * i, shuffle<DecodedOrder<kLength, kLength / 2>>(first, second));
        store(memory + 4 * (i + kLanes),
              shuffle<DecodedOrder<kLength, kLength / 2, kLanes>>(first, second));
      }
    });
  });
  return finder.range(pairing.values);
}

inline ExponentRange lay_out_fp32(const Pairing& pairing, RowChunk& chunk, LaidOut to) {
  if (is_mx(chunk.type)) {
    return lay_out_floats<DType::kBFloat16>(pairing, chunk, Bf16Values(chunk).bytes, to);
  }
  if (chunk.type == DType::kBFloat16) {
    return lay_out_floats<DType::kBFloat16>(pairing, chunk, chunk.codes, to);
  }
  widen_chunk(chunk, /*applies_scales=*/true);
  return lay_out_floats<DType::kFloat32>(pairing, chunk, bytes_of(chunk.values), to);
}

inline constexpr int kBf16BlockBytes = 2 * kMxBlock;

inline ExponentRange lay_out_pairs(const Pairing& pairing, const RowChunk& chunk,
                                   const uint8_t* values, LaidOut to) {
  RangeFinder<U16> finder;
  with_word_length(pairing.weights, [&]<int kLength>() CUBEMM_LAMBDA {
    for_each_block(chunk, to, [&](int block, uint8_t* memory) CUBEMM_LAMBDA {
      CUBEMM_UNROLL
      for (int byte = 0; byte < kBf16BlockBytes; byte += kVectorBytes) {
        const U16 x = load<U16>(values + block * kBf16BlockBytes + byte);
        finder.include(x);
        store(memory + byte, shuffle<DecodedOrder<kLength, 2>>(x, x));
      }
    });
  });
  return finder.range(pairing.values);
}

inline ExponentRange lay_out_bf16(const Pairing& pairing, RowChunk& chunk, LaidOut to) {
  if (is_mx(chunk.type)) return lay_out_pairs(pairing, chunk, Bf16Values(chunk).bytes, to);
  return lay_out_pairs(pairing, chunk, chunk.codes, to);
}

}  // namespace
}  // namespace cubemm::cpu
