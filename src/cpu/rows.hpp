// Rows with any strides and length, to and from the kernels' whole contiguous blocks.
#pragma once

#include "cpu/kernels.hpp"
#include "cubemm/core/buffer.hpp"

namespace cubemm::cpu {

/// Reads up to RowChunk::kLength elements from `first`, a multiple of 32, and pads with zeros.
void read_chunk(const RowKernels& kernels, const Operand& source, int64_t row, int64_t first,
                int64_t count, RowChunk& chunk);

/// read_chunk, then the pairing's rounding.
void read_activations(const RowKernels& kernels, const Pairing& pairing, const Operand& source,
                      int64_t row, int64_t first, int64_t count, RowChunk& chunk);

/// A row of floats as float32, or of int32 as it is, in `memory` and with room to read past it.
const float* read_bias(const RowKernels& kernels, const ConstView& bias, Buffer& memory);

/// RowKernels::store for an output with any strides.
void write_totals(const RowKernels& kernels, const StoreJob& job);

/// The rows of a matrix, or nothing if they are not contiguous.
Lookahead rows_of(const ConstView& matrix);

/// The memory under a matrix in the order of its addresses, or nothing if it is scattered.
Lookahead memory_of(const ConstView& matrix);

}  // namespace cubemm::cpu
