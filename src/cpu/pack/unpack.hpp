#pragma once

#include "cpu/kernel_table.hpp"

namespace cubemm::cpu {

/// Copies a packed matrix, from `first_k` on, into rows that are contiguous. `first_k` starts a
/// block, and `elements` gives the length. Dense types have no `scales`.
void unpack_rows(const RowKernels& kernels, const Operand& packed, int64_t first_k,
                 const View& elements, const View& scales);

}  // namespace cubemm::cpu
