#include "cpu/pack/unpack.hpp"

#include <algorithm>
#include <cstring>

namespace cubemm::cpu {

namespace {

/// Writes one column of a panel as a row of GGUF blocks.
void unpack_gguf_row(DType type, Panel panel, int64_t col, int64_t blocks, uint8_t* to) {
  constexpr int kHalf = kScaleBlock / 2;
  const int scale = scale_bytes(type);
  for (int64_t block = 0; block < blocks; ++block, to += storage_bytes(type, kScaleBlock)) {
    std::copy_n(panel.scales + block * panel.scale_stride + scale * col, scale, to);
    uint8_t codes[kScaleBlock];
    const uint8_t* words = panel.codes + block * panel.block_stride + 4 * col;
    for (int64_t word = 0; word < bit_width(type); ++word) {
      std::memcpy(codes + 4 * word, words + word * panel.word_stride, 4);
    }
    if (bit_width(type) == 8) {
      std::memcpy(to + scale, codes, sizeof codes);
      continue;
    }
    const auto nibble = [&](int i) { return codes[i / 2] >> (i % 2 * 4) & 0xf; };
    for (int i = 0; i < kHalf; ++i) to[scale + i] = nibble(i) | nibble(i + kHalf) << 4;
  }
}

}  // namespace

void unpack_rows(const RowRoutines& routines, const Operand& packed, int64_t first_k,
                 const View& elements, const View& scales) {
  const DType type = packed.type();
  const int64_t bytes = storage_bytes(type, elements.cols);
  const int64_t block_words = bit_width(type);
  for (int64_t row = 0, rows = 0; row < packed.rows(); row += rows) {
    const PackedPanel stored(packed, row);
    const Panel panel = stored.layout.at(stored.memory, type, first_k);
    const int64_t col = (packed.packed->first + row) % kPanelWidth;
    rows = std::min(kPanelWidth - col, packed.rows() - row);
    if (is_gguf(type)) {
      for (int64_t i = 0; i < rows; ++i) {
        unpack_gguf_row(type, panel, col + i, block_count(elements.cols), elements.at(row + i, 0));
      }
      continue;
    }

    // Copies 128 bytes of each row at a time, so that vectors can transpose them.
    constexpr int64_t kWords = 32;
    uint32_t gathered[kWords][kPanelWidth];
    for (int64_t first = 0; 4 * first < bytes; first += kWords) {
      const int64_t count = std::min(4 * kWords, bytes - 4 * first);
      for (int64_t word = first; 4 * (word - first) < count; ++word) {
        uint32_t* to = gathered[word - first];
        std::memcpy(to,
                    panel.codes + word / block_words * panel.block_stride +
                        word % block_words * panel.word_stride + 4 * col,
                    4 * rows);
        for (int64_t i = 0; type == DType::kInt8 && i < rows; ++i) to[i] ^= kInt8Flip;
      }
      uint8_t* target = elements.at(row, 0) + 4 * first;
      routines.copy({reinterpret_cast<const uint8_t*>(gathered), DType::kInt32, 1, rows, count / 4,
                     0, 4, sizeof gathered[0]},
                    {target, DType::kInt32, 1, rows, count / 4, 0, elements.row_stride, 4});
      for (int64_t i = 0; count % 4 != 0 && i < rows; ++i) {
        std::memcpy(target + i * elements.row_stride + count / 4 * 4, &gathered[count / 4][i],
                    count % 4);
      }
    }
    if (is_mx(type)) {
      routines.copy(
          {panel.scales + col, DType::kE8M0, 1, rows, scales.cols, 0, 1, panel.scale_stride},
          scales.slice_rows(row, rows));
    }
  }
}

}  // namespace cubemm::cpu
