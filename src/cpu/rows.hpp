// Rows with any strides and length, to and from the kernels' whole contiguous blocks.
#pragma once

#include "cpu/kernels.hpp"

namespace cubemm::cpu {

/// Reads up to RowChunk::kLength elements from `first`, a multiple of 32, and pads with zeros.
void read_chunk(const RowKernels& kernels, const Operand& source, int64_t row, int64_t first,
                int64_t count, RowChunk& chunk);

/// read_chunk, then the pairing's rounding.
void read_activations(const RowKernels& kernels, const Pairing& pairing, const Operand& source,
                      int64_t row, int64_t first, int64_t count, RowChunk& chunk);

/// Stores totals [rows][terms][64], plus a bias or null, in an `out` of at most 64 columns.
void write_totals(const RowKernels& kernels, const float* totals, int terms, const float* bias,
                  const View& out);

/// Stores an unscaled chunk in one row.
void write_row(const RowKernels& kernels, const RowChunk& chunk, const View& out);

/// The memory under a matrix, or nothing where its rows are too far apart to fetch as one.
Lookahead memory_of(const ConstView& matrix);

}  // namespace cubemm::cpu
