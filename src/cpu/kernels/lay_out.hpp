// Activations in the form and order that the float32 and bf16 kernels read.
#pragma once

#include "cpu/kernels/convert.hpp"
#include "cpu/kernels/decode.hpp"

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

/// The lift of activations in the float kernels. MX ones go through the weights' decoders.
constexpr int float_lift(DType type) {
  return type == DType::kMxInt8 ? PairDecoder<DType::kMxInt8>::kLift : normalising_lift(type);
}

/// Calls `write(block, memory)` with each block's number and its place.
template <class Write>
CUBEMM_INLINE void for_each_block(const RowChunk& chunk, ActivationBlocks to, Write write) {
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
  if (!has_scales(weights)) return body.template operator()<2>();
  if (bit_width(weights) == 4) return body.template operator()<8>();
  body.template operator()<4>();
}

template <int kBlockWords>
struct BlockOfWord {
  static constexpr int from(int lane) { return lane / kBlockWords; }
};

/// One part of the codes as bf16, with its scale whether or not the decoder defers that.
template <class Decoder, int kPart>
CUBEMM_INLINE U32 decode_scaled(U32 codes, U32 scales) {
  if constexpr (Decoder::kDefersScale) {
    const U32 pairs = Decoder::template decode<kPart>(codes, U32{});
    const auto scaled = [&](U32 x) CUBEMM_LAMBDA {
      return as<U32>(as<F32>(x) * as<F32>(PowerOfTwoScales::doubled(scales)));
    };
    return scaled(pairs << 16) >> 16 | scaled(pairs & 0xffff0000);
  } else {
    return Decoder::template decode<kPart>(codes, Decoder::prepare(scales));
  }
}

/// Decodes with the weights' decoder. Returns false if the chunk has what that cannot take: a scale
/// so large that exponents wrap, an infinity or a NaN.
template <DType kFormat>
bool decode_as_weights(RowChunk& chunk, uint8_t* to) {
  using Decoder = PairDecoder<kFormat>;
  constexpr int kParts = Decoder::kParts;
  constexpr int64_t kBlockBytes = storage_bytes(kFormat, kScaleBlock);
  const int blocks = chunk.blocks();
  const int64_t bytes = blocks * kBlockBytes;
  // Whole vectors reach past the last block.
  store(chunk.codes + bytes, U8{});
  store(chunk.scale_codes + blocks, splat<U8>(uint8_t{kScaleBias}));

  constexpr uint8_t kLargestScale = [] {
    int code = kNanScale;
    while (may_wrap(bound_of_scale(kFormat, code), Decoder::kLift)) --code;
    return code;
  }();
  U8 largest_scale{};
  for (int block = 0; block < blocks; block += kVectorBytes) {
    largest_scale = max(largest_scale, load<U8>(chunk.scale_codes + block));
  }
  U8 largest{};
  for (int64_t byte = 0; byte < bytes; byte += kVectorBytes, to += kParts * kVectorBytes) {
    const U32 codes = load<U32>(chunk.codes + byte);
    largest = max(largest, as<U8>(codes) & 0x7f);
    const U32 scales = widen_bytes(chunk.scale_codes + byte / kBlockBytes);
    const U32 scale = deal<kParts>(shuffle<BlockOfWord<kBlockBytes / 4>>(scales, scales));
    U32 parts[kParts];
    for_each_index<kParts>([&]<int kPart>() CUBEMM_LAMBDA {
      parts[kPart] = decode_scaled<Decoder, kPart>(deal<kParts>(codes), scale);
    });
    zip_pieces<U16, kParts>(parts);
    CUBEMM_UNROLL
    for (int part = 0; part < kParts; ++part) store(to + part * kVectorBytes, parts[part]);
  }
  const bool has_special = PanelLayout::has_normal_flags(kFormat) &&
                           any_above(largest, element_of(kFormat).largest_code);
  return !has_special && !any_above(largest_scale, kLargestScale);
}

/// Widens a chunk that has scales into lifted float32 values.
inline void widen_lifted(RowChunk& chunk) {
  widen_chunk(chunk, /*applies_scales=*/false);
  const float lift = power_of_two(float_lift(chunk.type));
  for (int block = 0; block < chunk.blocks(); ++block) {
    const float scale = chunk.scales[block] * lift;
    CUBEMM_UNROLL
    for (int i = block * kScaleBlock; i < (block + 1) * kScaleBlock; i += kLanes) {
      store(chunk.values + i, load<F32>(chunk.values + i) * scale);
    }
  }
}

/// An MX chunk as lifted bf16. That is exact, unless it overflows.
struct alignas(kCacheLine) Bf16Values {
  explicit Bf16Values(RowChunk& chunk) {
    bool is_done = false;
    with_type<is_mx>(chunk.type,
                     [&]<DType kFormat>() { is_done = decode_as_weights<kFormat>(chunk, bytes); });
    if (is_done) return;
    widen_lifted(chunk);
    narrow_to_odd<DType::kFloat32>(bytes_of(chunk.values), chunk.blocks(), bytes);
  }

  uint8_t bytes[2 * RowChunk::kLength];
};

inline constexpr int kFp32BlockBytes = 4 * kScaleBlock;

template <DType kType, int kLift = 0>
void lay_out_floats(const OperandFormats& formats, const RowChunk& chunk, const uint8_t* values,
                    ActivationBlocks to) {
  with_word_length(formats.weights, [&]<int kLength>() CUBEMM_LAMBDA {
    for_each_block(chunk, to, [&](int block, uint8_t* memory) CUBEMM_LAMBDA {
      const uint8_t* from = values + block * storage_bytes(kType, kScaleBlock);
      CUBEMM_UNROLL
      for (int i = 0; i < kScaleBlock; i += 2 * kLanes) {
        const F32 first = widen_floats<kType>(from + storage_bytes(kType, i)) * power_of_two(kLift);
        const F32 second =
            widen_floats<kType>(from + storage_bytes(kType, i + kLanes)) * power_of_two(kLift);
        store(memory + 4 * i, shuffle<DecodedOrder<kLength, kLength / 2>>(first, second));
        store(memory + 4 * (i + kLanes),
              shuffle<DecodedOrder<kLength, kLength / 2, kLanes>>(first, second));
      }
    });
  });
}

inline void lay_out_fp32(const OperandFormats& formats, RowChunk& chunk, ActivationBlocks to) {
  if (is_mx(chunk.type)) {
    return lay_out_floats<DType::kBFloat16>(formats, chunk, Bf16Values(chunk).bytes, to);
  }
  if (chunk.type == DType::kBFloat16) {
    return lay_out_floats<DType::kBFloat16>(formats, chunk, chunk.codes, to);
  }
  const uint8_t* values = bytes_of(chunk.values);
  if (chunk.type == DType::kFloat32) {
    return lay_out_floats<DType::kFloat32, float_lift(DType::kFloat32)>(formats, chunk, values, to);
  }
  chunk.type == DType::kInt8 ? widen_lifted(chunk) : widen_chunk(chunk, /*applies_scales=*/false);
  lay_out_floats<DType::kFloat32>(formats, chunk, values, to);
}

inline constexpr int kBf16BlockBytes = 2 * kScaleBlock;

inline void lay_out_pairs(const OperandFormats& formats, const RowChunk& chunk,
                          const uint8_t* values, ActivationBlocks to) {
  with_word_length(formats.weights, [&]<int kLength>() CUBEMM_LAMBDA {
    for_each_block(chunk, to, [&](int block, uint8_t* memory) CUBEMM_LAMBDA {
      CUBEMM_UNROLL
      for (int byte = 0; byte < kBf16BlockBytes; byte += kVectorBytes) {
        const U16 x = load<U16>(values + block * kBf16BlockBytes + byte);
        store(memory + byte, shuffle<DecodedOrder<kLength, 2>>(x, x));
      }
    });
  });
}

inline void lay_out_bf16(const OperandFormats& formats, RowChunk& chunk, ActivationBlocks to) {
  if (is_mx(chunk.type)) return lay_out_pairs(formats, chunk, Bf16Values(chunk).bytes, to);
  return lay_out_pairs(formats, chunk, chunk.codes, to);
}

}  // namespace
}  // namespace cubemm::cpu
