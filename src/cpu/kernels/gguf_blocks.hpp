// Reads GGUF's blocks, in which each scale lies before its 32 elements.
#pragma once

#include "cpu/kernel_table.hpp"
#include "cpu/kernels/copy.hpp"
#include "cpu/kernels/decode.hpp"
#include "cpu/kernels/prefetch.hpp"

namespace cubemm::cpu {
namespace {

/// Within each 16 bytes, the even ones and then the odd ones.
struct EvensThenOddsInPiece {
  static constexpr int from(int byte) { return byte / 16 * 16 + byte % 8 * 2 + byte % 16 / 8; }
};

/// From bytes that pair element j with j + 16 to bytes that pair neighbours, as MX tensors do.
CUBEMM_INLINE U32 pair_neighbours(U32 blocks) {
  const U32 differing = (blocks ^ blocks >> 4) & 0x00f000f0;
  const U8 swapped = as<U8>(blocks ^ differing ^ differing << 4);
  return as<U32>(shuffle<EvensThenOddsInPiece>(swapped, swapped));
}

/// Sets word i to word i of each of kLanes rows, after `change` has had each row's 16 bytes.
template <class Change>
CUBEMM_INLINE void load_four_words(U32 (&words)[4], const uint8_t* from, int64_t stride,
                                   Change change) {
  CUBEMM_UNROLL
  for (int i = 0; i < 4; ++i) words[i] = change(load_pieces(from + i * stride, 4 * stride));
  transpose_pieces(words);
}

/// Packs kLanes contiguous rows, from the panel's column `col`. `to` is the panel's first block.
template <DType kFormat>
void pack_gguf_lanes(const uint8_t* from, int64_t stride, int64_t blocks, const PanelLayout layout,
                     uint8_t* to, int64_t col, Prefetcher& ahead) {
  constexpr int kWords = bit_width(kFormat);
  constexpr int kScaleBytes = scale_bytes(kFormat);
  for (int64_t block = 0; block < blocks; ++block, to += layout.block_stride) {
    U32 words[4];
    load_four_words(words, from, stride, [](U32 x) CUBEMM_LAMBDA { return x; });
    uint8_t* scales = to + layout.scales + kScaleBytes * col;
    kScaleBytes == 1 ? store_bytes(scales, words[0]) : store_int16(scales, words[0]);
    from += kScaleBytes;
    CUBEMM_UNROLL
    for (int word = 0; word < kWords; word += 4, from += 16) {
      if ((block * kWords + word) % kLanes == 0) ahead.step();
      load_four_words(words, from, stride,
                      [](U32 x) CUBEMM_LAMBDA { return kWords == 4 ? pair_neighbours(x) : x; });
      CUBEMM_UNROLL
      for (int i = 0; i < 4; ++i) store(to + (word + i) * layout.word_stride + 4 * col, words[i]);
    }
  }
}

/// Writes the elements and scales of one panel, from rows with any strides.
template <DType kFormat>
void pack_gguf_blocks(const ConstView& rows, const PanelLayout& layout, uint8_t* panel,
                      Prefetcher& ahead) {
  constexpr int64_t kBlockBytes = storage_bytes(kFormat, kScaleBlock);
  const int64_t blocks = block_count(rows.cols);
  uint8_t* to = panel + layout.codes;
  for (int64_t col = 0; col < layout.word_stride / 4; col += kLanes) {
    const uint8_t* from = rows.data + col * rows.row_stride;
    const int64_t count = min<int64_t>(max<int64_t>(rows.rows - col, 0), kLanes);
    if (count == kLanes && rows.col_stride == 1) [[likely]] {
      pack_gguf_lanes<kFormat>(from, rows.row_stride, blocks, layout, to, col, ahead);
      continue;
    }
    // Gathers a few blocks at a time into contiguous rows, with zeros for the missing ones.
    constexpr int64_t kBlocks = 8;
    uint8_t gathered[kLanes][kBlocks * kBlockBytes]{};
    for (int64_t block = 0; block < blocks; block += kBlocks) {
      const int64_t bytes = min(kBlocks, blocks - block) * kBlockBytes;
      copy_matrix({from + block * kBlockBytes * rows.col_stride, DType::kInt8, 1, count, bytes, 0,
                   rows.row_stride, rows.col_stride},
                  {gathered[0], DType::kInt8, 1, count, bytes, 0, sizeof gathered[0], 1});
      pack_gguf_lanes<kFormat>(gathered[0], sizeof gathered[0], bytes / kBlockBytes, layout,
                               to + block * layout.block_stride, col, ahead);
    }
  }
}

/// Sets a chunk's unscaled values, and moves its scales out of the blocks.
template <DType kFormat>
void widen_gguf_blocks(RowChunk& chunk) {
  constexpr int kScaleBytes = scale_bytes(kFormat);
  constexpr float kUnit = power_of_two(element_of(kFormat).unit_exponent());
  for (int block = 0; block < chunk.blocks(); ++block) {
    const uint8_t* from = chunk.codes + block * storage_bytes(kFormat, kScaleBlock);
    std::memcpy(chunk.scale_codes + block * kScaleBytes, from, kScaleBytes);
    CUBEMM_UNROLL
    for (int i = 0; i < kScaleBlock; i += kLanes) {
      U32 units;
      if constexpr (bit_width(kFormat) == 4) {
        const U32 codes = widen_bytes(from + kScaleBytes + i % 16) >> (i / 16 * 4);
        units = Quads<kFormat, 0>::template decode<0>(codes, U32{});
      } else {
        units = widen_bytes(from + kScaleBytes + i);
      }
      store(chunk.values + block * kScaleBlock + i, to_float(as<I32>(units << 24) >> 24) * kUnit);
    }
  }
}

}  // namespace
}  // namespace cubemm::cpu
