// The packed weight layout, and the ranges that kernels prefetch. kernels/pack.hpp writes it.
#pragma once

#include <cstdint>

#include "cubemm/core/view.hpp"

namespace cubemm::cpu {

inline constexpr int kCacheLine = 64;
/// Output columns whose weights interleave, four bytes each, to fill a cache line.
inline constexpr int kLineColumns = 16;
/// Output columns whose weights are packed together, for all of K.
inline constexpr int kPanelWidth = 64;
inline constexpr int kPanelLines = kPanelWidth / kLineColumns;

/// Weights from some k onwards, 64 columns to a panel. A word is four bytes of one column.
struct Panel {
  const uint8_t* codes = nullptr;
  int64_t word_stride = 0;
  int64_t block_stride = 0;
  const uint8_t* scales = nullptr;
  int64_t scale_stride = 0;
  const uint8_t* normal_flags = nullptr;  // [block][line]
  int64_t panel_stride = 0;
  int64_t group_stride = 0;  // for dense weights

  /// `col` starts a vector.
  [[gnu::always_inline]] constexpr Panel from_column(uint64_t col, int scale_bytes) const {
    const int64_t skipped = static_cast<int64_t>(col / kPanelWidth) * panel_stride;
    const auto within = static_cast<int64_t>(col % kPanelWidth);
    Panel part = *this;
    part.codes += skipped + 4 * within;
    part.scales += skipped + scale_bytes * within;
    part.normal_flags += skipped + within / kLineColumns;
    return part;
  }
};

/// Where the parts of a panel lie. Kernels read it in order, from first byte to last.
///   with scales  [64 columns]  the header: an e8m0 code that bounds each column's scales
///   FP8 only     [block][4 lines]  1 where a line's 16 columns suit Fp8Pairs' faster decoder
///   each block   [word][column][4 bytes]  the rows' own bytes, transposed by words
///                [column]  the scales, if there are any
/// Dense int8 has its sign bits flipped, which makes it unsigned, and GGUF's nibbles are put in the
/// order of MX's.
struct PanelLayout {
  static constexpr int kNormalFlags = kPanelWidth;  // their offset

  // Kernels call this, and must not share one out-of-line copy.
  [[gnu::always_inline]] constexpr PanelLayout(DType type, int64_t columns, int64_t k)
      : word_stride(4 * round_up(columns < kPanelWidth ? columns : kPanelWidth, kLineColumns)),
        scales(bit_width(type) * word_stride),
        block_stride(scales + scale_bytes(type) * word_stride / 4),
        codes((has_scales(type) ? kNormalFlags : 0) +
              (has_normal_flags(type) ? round_up(kPanelLines * block_count(k), kCacheLine) : 0)),
        bytes(has_scales(type) ? round_up(codes + block_count(k) * block_stride, kCacheLine)
                               : word_count(type, k) * word_stride) {}

  static constexpr bool has_normal_flags(DType type) {
    return has_scales(type) && !element_of(type).is_integral();
  }
  static constexpr int64_t word_count(DType type, int64_t k) {
    return ceil_div(k * bit_width(type), 32);
  }

  /// `first_k` starts a block, or for dense types a word.
  constexpr Panel at(const uint8_t* memory, DType type, int64_t first_k) const {
    const int64_t block = first_k / kScaleBlock;
    const uint8_t* first = memory + codes + block * block_stride;
    return {first + word_count(type, first_k % kScaleBlock) * word_stride,
            word_stride,
            block_stride,
            first + scales,
            block_stride,
            memory + kNormalFlags + block * kPanelLines,
            bytes};
  }

  int64_t word_stride;
  int64_t scales;  // within a block
  int64_t block_stride;
  int64_t codes;
  int64_t bytes;
};

inline constexpr uint32_t kInt8Flip = 0x80808080;

/// Kernels may read this far past a panel that is narrower than their tile.
inline constexpr int kPanelSlack = 4 * kPanelWidth;

/// A packed matrix: its panels, of which the last may be narrow.
struct PackedLayout {
  constexpr PackedLayout(DType type, int64_t rows, int64_t k)
      : panel_bytes(PanelLayout(type, kPanelWidth, k).bytes),
        bytes(rows / kPanelWidth * panel_bytes +
              (rows % kPanelWidth == 0 ? 0 : PanelLayout(type, rows % kPanelWidth, k).bytes)) {}

  int64_t panel_bytes;
  int64_t bytes;
};

/// A panel of a packed operand, by one of the operand's rows.
struct PackedPanel {
  PackedPanel(const Operand& weights, int64_t row)
      : matrix(weights.type(), weights.packed->total, weights.k()),
        index((weights.packed->first + row) / kPanelWidth),
        memory(weights.elements.data + index * matrix.panel_bytes),
        layout(weights.type(), weights.packed->total - index * kPanelWidth, weights.k()) {}

  PackedLayout matrix;
  int64_t index;
  const uint8_t* memory;
  PanelLayout layout;
};

/// The columns before a packed operand's first that share its panel, and are computed with it.
inline int64_t panel_offset(const Operand& weights) {
  return weights.packed ? weights.packed->first % kPanelWidth : 0;
}

/// Rows of memory that a kernel prefetches bit by bit while it works.
struct PrefetchRange {
  const uint8_t* data = nullptr;
  int64_t row_bytes = 0;
  int64_t rows = 1;
  int64_t row_stride = 0;
  const PrefetchRange* then = nullptr;  // more to fetch afterwards, which goes with the last part

  constexpr int64_t bytes() const { return rows * row_bytes; }

  /// The part between two fractions of the whole.
  constexpr PrefetchRange part(double first, double last) const {
    const auto count = static_cast<double>(rows == 1 ? row_bytes : rows);
    const auto begin = static_cast<int64_t>(first * count);
    const auto end = static_cast<int64_t>(last * count);
    const PrefetchRange* rest = last == 1 ? then : nullptr;
    if (rows == 1) return {data + begin, end - begin, 1, 0, rest};
    return {data + begin * row_stride, row_bytes, end - begin, row_stride, rest};
  }
};

}  // namespace cubemm::cpu
