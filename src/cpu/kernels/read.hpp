// A few rows of an operand into a RowChunk, as they are stored.
#pragma once

#include "cpu/kernel_table.hpp"
#include "cpu/kernels/atoms.hpp"
#include "cpu/kernels/copy.hpp"
#include "cpu/kernels/prefetch.hpp"
#include "cpu/tuning.hpp"

namespace cubemm::cpu {
namespace {

/// Copies `region`, whose columns count units, to rows that are padded to `padded` bytes with
/// zeros. It may write a vector more.
CUBEMM_INLINE void read_padded(const ConstView& shared_from, const int32_t* index, Region region,
                               int64_t padded, uint8_t* to) {
  constexpr int64_t kAhead = kernels::kReadAheadBytes;
  const ConstView from = shared_from;
  const int64_t unit = unit_bytes(from.type);
  const uint8_t* first = from.data + region.col * from.col_stride;
  const auto row_at = [&](int64_t row) CUBEMM_LAMBDA {
    return first + (index != nullptr ? index[row] : row) * from.row_stride;
  };
  if (from.col_stride != unit) {
    std::memset(to, 0, region.rows * padded);
    const DType type = unit == 1 ? DType::kInt8 : from.type;
    for (int64_t row = 0; row < region.rows; ++row) {
      copy_matrix({row_at(region.row + row), type, 1, 1, region.cols, 0, 0, from.col_stride},
                  {to + row * padded, type, 1, 1, region.cols, 0, 0, unit});
    }
    return;
  }

  int64_t bytes = region.cols * unit;
  const int64_t row_bytes = storage_bytes(from.type, from.cols);
  const bool rows_adjoin = index == nullptr && from.row_stride <= row_bytes + kCacheLine;
  const int64_t rows_ahead =
      rows_adjoin ? 0 : region.rows * ceil_div(kAhead, region.rows * row_bytes);
  if (rows_adjoin && from.row_stride == padded && bytes == padded) {
    bytes = padded *= region.rows;
    region.rows = 1;
  }
  for (int64_t row = region.row; row < region.row + region.rows; ++row, to += padded) {
    const uint8_t* source = row_at(row);
    const uint8_t* ahead =
        rows_adjoin ? source + kAhead : row_at(min(row + rows_ahead, from.rows - 1));
    int64_t byte = 0;
    for (; byte + kVectorBytes <= bytes; byte += kVectorBytes) {
      fetch(ahead + byte);
      store(to + byte, load<U32>(source + byte));
    }
    fetch(ahead + byte);
    if (byte < bytes) {
      store(to + byte, load_first(source + byte, bytes - byte));
      byte += kVectorBytes;
    }
    CUBEMM_NO_UNROLL
    for (; byte < padded; byte += kVectorBytes) {
      U32 zeros{};
      pin(zeros);  // or the loop becomes a call to memset
      store(to + byte, zeros);
    }
  }
}

inline void read_chunk(const Operand& source, Region region, RowChunk& chunk) {
  const DType type = source.elements.type;
  const int64_t row_blocks = block_count(region.cols);
  chunk.type = type;
  chunk.rows = static_cast<int>(region.rows);
  chunk.row_blocks = static_cast<int>(row_blocks);

  const int64_t padded = storage_bytes(type, row_blocks * kScaleBlock);
  // Scaled formats are addressed by the byte.
  const Region units = !has_scales(type) ? region
                                         : Region{region.row, storage_bytes(type, region.col),
                                                  region.rows, storage_bytes(type, region.cols)};
  read_padded(source.elements, source.row_index, units, padded,
              type == DType::kFloat32 ? bytes_of(chunk.values) : chunk.codes);
  if (bit_width(type) == 4 && region.cols % 2 != 0) {
    // The last byte's high nibble lies past K and may hold anything.
    for (int row = 0; row < chunk.rows; ++row) chunk.codes[row * padded + region.cols / 2] &= 0x0f;
  }
  if (is_float(type) || is_gguf(type)) return;
  read_padded(source.scales, source.row_index,
              {region.row, region.col / kScaleBlock, region.rows, row_blocks},
              storage_bytes(source.scales.type, row_blocks), chunk.scale_codes);
}

}  // namespace
}  // namespace cubemm::cpu
