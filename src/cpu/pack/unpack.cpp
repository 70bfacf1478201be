#include "cpu/pack/unpack.hpp"

#include <algorithm>
#include <cstring>

namespace cubemm::cpu {

void unpack_rows(const RowKernels& kernels, const Operand& packed, int64_t first_k,
                 const View& elements, const View& scales) {
  const DType type = packed.type();
  const int64_t bytes = storage_bytes(type, elements.cols);
  const int64_t block_words = bit_width(type);
  for (int64_t row = 0, rows = 0; row < packed.rows(); row += rows) {
    const PackedPanel stored(packed, row);
    const Panel panel = stored.layout.at(stored.memory, type, first_k);
    const int64_t col = (packed.packed->first + row) % kPanelWidth;
    rows = std::min(kPanelWidth - col, packed.rows() - row);

    // Gathers a cache line of each row at a time, so that it can be transposed by vectors.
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
      kernels.copy({reinterpret_cast<const uint8_t*>(gathered), DType::kInt32, 1, rows, count / 4,
                    0, 4, sizeof gathered[0]},
                   {target, DType::kInt32, 1, rows, count / 4, 0, elements.row_stride, 4});
      for (int64_t i = 0; count % 4 != 0 && i < rows; ++i) {
        std::memcpy(target + i * elements.row_stride + count / 4 * 4, &gathered[count / 4][i],
                    count % 4);
      }
    }
    if (is_mx(type)) {
      kernels.copy(
          {panel.scales + col, DType::kE8M0, 1, rows, scales.cols, 0, 1, panel.scale_stride},
          scales.slice_rows(row, rows));
    }
  }
}

}  // namespace cubemm::cpu
