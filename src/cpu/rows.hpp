// Rows with any strides and length, to and from the kernels' whole contiguous blocks.
#pragma once

#include <algorithm>

#include "cpu/kernel_table.hpp"
#include "cubemm/core/buffer.hpp"

namespace cubemm::cpu {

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

/// RowKernels::read, then the formats's rounding.
void read_activations(const RowKernels& kernels, const OperandFormats& formats,
                      const Operand& source, Region region, RowChunk& chunk);

/// Widens a matrix of floats into contiguous rows. int32 stays as it is.
void read_floats(const RowKernels& kernels, const ConstView& matrix, float* values);

/// read_floats into `memory`, with room to read past the row.
const float* read_bias(const RowKernels& kernels, const ConstView& bias, Buffer& memory);

/// RowKernels::store for an output with any strides.
void write_totals(const RowKernels& kernels, const StoreJob& job);

/// The rows of a matrix, or nothing if they are not contiguous.
PrefetchRange rows_of(const ConstView& matrix);

/// The memory under a matrix in the order of its addresses, or nothing if it is scattered.
PrefetchRange memory_of(const ConstView& matrix);

/// The memory under a stack, or nothing unless it is one run.
PrefetchRange memory_of_stack(const ConstView& stack);

}  // namespace cubemm::cpu
