// Rows with any strides and length, to and from the kernels' whole contiguous blocks.
#pragma once

#include <algorithm>

#include "cpu/kernel_table.hpp"

namespace cubemm::cpu {

inline bool has_contiguous_rows(const Operand& operand) {
  return !operand.packed && operand.elements.col_stride == operand.elements.unit_bytes();
}

/// Whether consecutive rows, and not consecutive k, are neighbours in memory.
inline bool is_transposed(const Operand& operand) {
  const ConstView& view = operand.elements;
  return !operand.packed && view.row_stride == view.unit_bytes() &&
         view.col_stride != view.unit_bytes();
}

/// Calls `visit(region)` with parts of `all` that each fit a RowChunk.
template <class Visit>
void for_each_chunk(Region all, const Visit& visit) {
  if (all.cols == 0) return;
  const int64_t height = std::max<int64_t>(RowChunk::kBlocks / block_count(all.cols), 1);
  for (int64_t row = 0; row < all.rows; row += height) {
    for (int64_t col = 0; col < all.cols; col += RowChunk::kLength) {
      visit(Region{all.row + row, all.col + col, std::min(height, all.rows - row),
                   std::min<int64_t>(RowChunk::kLength, all.cols - col)});
    }
  }
}

/// RowRoutines::read, then the rounding that `formats` asks for.
void read_activations(const RowRoutines& routines, const OperandFormats& formats,
                      const Operand& source, Region region, RowChunk& chunk);

/// Widens a matrix of floats into contiguous rows. int32 stays as it is.
void read_floats(const RowRoutines& routines, const ConstView& matrix, float* values);

/// RowRoutines::store for an output with any strides.
void write_totals(const RowRoutines& routines, const StoreJob& job);

/// The rows of a matrix, or nothing if they are not contiguous.
PrefetchRange rows_of(const ConstView& matrix);

/// The memory under a matrix in the order of its addresses, or nothing if it is scattered.
PrefetchRange memory_of(const ConstView& matrix);

/// The memory under a stack, or nothing unless it is one run.
PrefetchRange memory_of_stack(const ConstView& stack);

/// The share of `memory` to prefetch during `step`, if all of it takes the whole `window`.
inline PrefetchRange prefetched_during(const PrefetchRange& memory, Window step, Window window) {
  if (step == window) return memory;
  const auto fraction = [&](int64_t k) {
    return static_cast<double>(k - window.first) / static_cast<double>(window.length);
  };
  return memory.part(fraction(step.first), fraction(step.end()));
}

}  // namespace cubemm::cpu
