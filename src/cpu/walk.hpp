// What the walks over dense and over MX weights share.
#pragma once

#include <algorithm>

#include "cpu/plan/kernel_choice.hpp"
#include "cpu/rows.hpp"
#include "cubemm/core/buffer.hpp"
#include "cubemm/cpu/engine.hpp"

namespace cubemm::cpu {

inline constexpr int64_t kKiB = 1024;

/// Packed weights are fetched this far ahead, at most.
inline constexpr int64_t kPackedStretchBytes = 100 * kKiB;

/// The columns before a packed operand's first that share its panel, and are computed with it.
inline int64_t lead_of(const Operand& weights) {
  return weights.packed ? weights.packed->first % kPanelWidth : 0;
}

inline bool has_contiguous_rows(const Operand& weights) {
  return !weights.packed && weights.elements.col_stride == weights.elements.unit_bytes();
}

/// Whether consecutive rows, and not consecutive k, are neighbours in memory.
inline bool is_transposed(const Operand& weights) {
  const ConstView& view = weights.elements;
  return !weights.packed && view.row_stride == view.unit_bytes() &&
         view.col_stride != view.unit_bytes();
}

/// Cuts `extent` into equal multiples of `unit`, none longer than `limit` unless the unit is.
inline int64_t even_cut(int64_t extent, int64_t limit, int64_t unit) {
  if (extent <= limit) return std::max<int64_t>(extent, 1);
  const int64_t parts = ceil_div(extent, std::max(limit / unit * unit, unit));
  return round_up(ceil_div(extent, parts), unit);
}

/// With a short K, one panel would be too little to fetch ahead and to call a kernel for.
inline int64_t panels_width(const Operand& weights, Window window) {
  constexpr int64_t kLeastBytes = 16 * kKiB;
  if (window.length != weights.k() || is_transposed(weights)) return kPanelWidth;
  const int64_t bytes =
      kPanelWidth * storage_bytes(weights.type(), round_up(window.length, kMxBlock));
  return kPanelWidth * std::max<int64_t>(kLeastBytes / bytes, 1);
}

/// The part of the time that goes on packing weights for this many rows.
inline double packing_share(int64_t rows) {
  return 4.0 / static_cast<double>(4 + std::max<int64_t>(rows, 4));
}

/// The memory under some columns and K of the weights, as far as they exist.
inline PrefetchRange memory_under(const Operand& weights, int64_t col, int64_t columns,
                                  Window run) {
  const int64_t depth = std::min(run.length, weights.k() - run.first);
  if (depth <= 0) return {};
  if (!weights.packed) {
    columns = std::min(columns, weights.rows() - col);
    return memory_of(weights.elements.slice(col, run.first, columns, depth));
  }
  const PackedPanel panel(weights, col);
  if (columns > kPanelWidth) {  // with all of K
    const uint8_t* end = weights.elements.data + panel.matrix.bytes;
    const int64_t wanted = round_up(lead_of(weights) + weights.rows() - col, kPanelWidth);
    return {panel.memory, std::min(std::min(columns, wanted) / kPanelWidth * panel.layout.bytes,
                                   end - panel.memory)};
  }
  const auto offset_of = [&](int64_t k) {
    const PanelLayout& layout = panel.layout;
    return k == 0 ? 0 : std::min(layout.codes + block_count(k) * layout.block_stride, layout.bytes);
  };
  return {panel.memory + offset_of(run.first), offset_of(run.first + depth) - offset_of(run.first)};
}

struct PackedScratch {
  Buffer memory;
  /// All of them, so that the next tile with the same weights packs nothing.
  bool holds_the_weights = false;
};

struct WalkJob {
  const Operand* weights;
  Activations a;
  float* totals;  // of the lead's first column
  int64_t totals_stride;
  PrefetchRange after{};   // to fetch during the last stretch
  PrefetchRange output{};  // each column's during its last stretch
  View out{};              // takes the finished totals of its columns, which need no epilogue
  float factor = 1;        // multiplies the finished totals
  uint8_t* column_scales = nullptr;  // with MX weights: raised to each column's largest scale
  // With dense weights:
  int64_t groups = 1;
  const int32_t* row_offsets = nullptr;
};

struct Stretch {
  int64_t col;
  int64_t columns;
  Window run;
  PrefetchRange ahead{};
  PrefetchRange output{};
};

/// Visits stretches of this width and depth along K first, and tells each what to fetch. With
/// `splits_last_panel`, a narrow last panel is a stretch of its own.
template <class Visit>
void for_each_stretch(const WalkJob& job, int64_t width, int64_t depth, Window window,
                      bool splits_last_panel, const Visit& visit) {
  const int64_t columns = lead_of(*job.weights) + job.weights->rows();
  const int64_t end = window.first + window.length;
  for (int64_t col = 0, count = 0; col < columns; col += count) {
    count = std::min(width, columns - col);
    if (count > kPanelWidth && splits_last_panel) count &= -kPanelWidth;
    for (int64_t k = window.first; k < end; k += depth) {
      Stretch stretch{col, count, {k, std::min(depth, end - k)}};
      if (k + depth < end) {
        stretch.ahead = memory_under(*job.weights, col, width, {k + depth, depth});
      } else if (col + count < columns) {
        stretch.ahead = memory_under(*job.weights, col + count, width, {window.first, depth});
      } else {
        stretch.ahead = job.after;
      }
      if (k + depth >= end && job.output.row_bytes != 0) {
        stretch.output = job.output;
        stretch.output.data += job.output.row_bytes * col / columns;
        stretch.output.row_bytes = job.output.row_bytes * stretch.columns / columns;
      }
      visit(stretch);
    }
  }
}

/// Adds a stretch into the job's totals. The caller moves `a` on to the stretch's K.
inline MultiplyJob multiplication_of(const WalkJob& job, const Stretch& stretch, int64_t rows,
                                     const Panel& panel, const PrefetchRange& ahead) {
  const SumRows totals{reinterpret_cast<uint8_t*>(job.totals + stretch.col),
                       job.totals_stride * int64_t{sizeof(float)}};
  MultiplyJob part{job.a,
                   panel,
                   rows,
                   stretch.run.length,
                   stretch.col == 0 ? lead_of(*job.weights) & -kLineColumns : 0,
                   stretch.columns,
                   totals,
                   stretch.run.first > 0,
                   ahead,
                   stretch.output};
  if (stretch.run.first + stretch.run.length < job.weights->k()) return part;
  part.factor = job.factor;
  if (stretch.col < job.out.cols) {
    part.out = {job.out.at(0, stretch.col), job.out.row_stride};
    part.out_unit = job.out.col_stride;
    part.out_group_stride = job.out.group_stride;
  }
  return part;
}

}  // namespace cubemm::cpu
